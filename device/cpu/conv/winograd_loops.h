// The transforms of Winograd's minimal filtering, which gets 2 x 2 outputs of a 3 x 3 convolution
// from 16 matmuls instead of 36. Its constants are 1 and 1/2, so it rounds about as little as the
// direct sum does. But it subtracts, and so makes NaN of an infinity: results that are not finite
// have to be summed again directly.
#pragma once

#include <cstdint>

namespace greenroom::cpu {

// The matmuls of a tile: 4 x 4.
inline constexpr std::int64_t kWinogradPoints = 16;

// For float and double, vectorised for this processor.
template <class T>
struct WinogradLoops {
  static WinogradLoops Get();

  // Each takes a square of arrays to another, both in row-major order, element by element. Those
  // that give pixels or taps return whether all of these are finite, and the others true.
  using Transform = bool (*)(const T* const* from, T* const* to, std::int64_t count);
  Transform input;            // 4 x 4 pixels to points.
  Transform weights;          // 3 x 3 taps to points.
  Transform output;           // Points to 2 x 2 pixels.
  Transform output_gradient;  // 2 x 2 pixels to points: the transpose of `output`.
  Transform weight_gradient;  // Points to 3 x 3 taps: the transpose of `weights`.
};

}  // namespace greenroom::cpu
