// The kernel ops that sample images and that select by value, beside those of kernel_ops.h. No
// operand is empty.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace greenroom {
namespace kernel_op {

// The floating-point operands of these three share a type.
// (x, grid): interpolation, border, units. As in ONNX, over at most kMostSampledAxes axes.
inline constexpr std::string_view kGridSample = "GridSample";
// (x, regions [count, 4], int64 images [count]): spatial_scale, half_pixel, largest, and
// sampling_ratio, which is at most kMostSamplesPerBin and 0 for a sample in each pixel.
inline constexpr std::string_view kRoiAlign = "RoiAlign";
// (x, regions [count, 5]): spatial_scale. A region starts with the index of its image.
inline constexpr std::string_view kMaxRoiPool = "MaxRoiPool";
// Their gradients, with the same attributes. That of a maximum goes to the first term that has it.
// (x, grid, dy) -> dx, and -> dgrid.
inline constexpr std::string_view kGridSampleInputGrad = "GridSampleInputGrad";
inline constexpr std::string_view kGridSampleGridGrad = "GridSampleGridGrad";
// (x, regions, images, y, dy) -> dx
inline constexpr std::string_view kRoiAlignGrad = "RoiAlignGrad";
// (x, regions, y, dy) -> dx
inline constexpr std::string_view kMaxRoiPoolGrad = "MaxRoiPoolGrad";

// (bool x) -> an int64 scalar.
inline constexpr std::string_view kCountTrue = "CountTrue";
// (bool x) -> int64 [rank, count]: the coordinates of the true elements, in row-major order.
inline constexpr std::string_view kNonZero = "NonZero";
// (x [rows, width]) -> the number of distinct rows, and for each row which of them it is: sorted.
// They are numbered in ascending order, with NaN last and equal to itself, or as they first occur.
inline constexpr std::string_view kNumberRows = "NumberRows";
// (boxes, scores, limit, optional overlap, optional least score) -> the number of boxes kept, and a
// vector that starts with their row-major positions in `scores`: center_point_box. The last three
// inputs are scalars, and floats are float32. The vector has room for the same number of boxes
// from each image and class.
inline constexpr std::string_view kNonMaxSuppression = "NonMaxSuppression";

// (an unused constant) -> int64 indices and float64 weights, both [taps, to], and bool [to], which
// marks what a crop leaves outside: each output element of a resized axis is a weighted sum of
// input elements. from (a list of one); scale, or 0 for to / from; crop (start and end);
// interpolation, coordinates, rounding, antialias, excludes_outside, cubic_coefficient; and
// precise, for positions in float64.
inline constexpr std::string_view kResizeFilter = "ResizeFilter";

}  // namespace kernel_op

enum class Coordinates : std::uint8_t {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kHalfPixelForNearest,
  kAlignCorners,
  kAsymmetric,
  kCrop,
};
// Before opset 11 the rounding follows the direction: down when growing, up when shrinking.
enum class NearestRounding : std::uint8_t { kHalfDown, kHalfUp, kDown, kUp, kByDirection };

inline constexpr size_t kMostSampledAxes = 6;
inline constexpr std::int64_t kMostSamplesPerBin = 1024;

enum class Interpolation : std::uint8_t { kNearest, kLinear, kCubic };
// What lies outside an image.
enum class Border : std::uint8_t { kZeros, kEdge, kReflection };
// What a grid's coordinates count: -1 and 1 are the image's outer edges, or the centres of its
// outer pixels, or the coordinates are indices of pixels.
enum class GridUnits : std::uint8_t { kEdges, kCentres, kPixels };

// The weight of a pixel at `distance` in Keys's cubic convolution with the coefficient `a`.
template <class T>
T CubicWeight(T distance, T a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

}  // namespace greenroom
