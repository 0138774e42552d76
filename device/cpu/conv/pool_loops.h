// The inner loops of the pools and their gradients, over the channels of one window.
#pragma once

#include <array>
#include <cstdint>

namespace greenroom::cpu {

// The part of a window that lies inside an image with its channels last. Positions are row-major
// among the spatial axes, and below 2^31.
struct PoolWindow {
  std::int64_t channels;  // The elements from one position to the next.
  std::int64_t width;     // How many channels to work on.
  std::int64_t first;
  std::array<std::int64_t, 3> counts;
  std::array<std::int64_t, 3> steps;
  std::int64_t divisor;  // Of an average.
};

// For float and double, vectorised for this processor. x and dx point into an image's first
// position, and the others at the window's own values. The gradients add to dx.
template <class T>
struct PoolLoops {
  static PoolLoops Get();

  void (*max)(const PoolWindow& window, const T* x, T* y);
  void (*max_indices)(const PoolWindow& window, const T* x, std::int64_t* indices);
  void (*max_gradient)(const PoolWindow& window, const T* dy, const T* x, T* dx);
  void (*average)(const PoolWindow& window, const T* x, T* y);
  void (*average_gradient)(const PoolWindow& window, const T* dy, T* dx);
};

}  // namespace greenroom::cpu
