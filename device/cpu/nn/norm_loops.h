// The inner loops of batch and layer normalisation.
#pragma once

#include <cstdint>

namespace greenroom::cpu {

// With u = a - a_origin and v = b - b_origin, the sums of u and of u * v are added to `sum` and
// `dot`. The last four have a value for each channel.
template <class T>
struct Moments {
  const T* a;
  const T* b;
  const T* a_origin;
  const T* b_origin;
  double* sum;
  double* dot;
};

// out = (x - mean) * x_factor + shift, plus dy * dy_factor unless dy is null. `out` may be x or dy.
// The last four have a value for each channel.
template <class T>
struct ChannelMap {
  const T* x;
  const T* dy;
  T* out;
  const T* mean;
  const T* x_factor;
  const T* dy_factor;
  const T* shift;
};

// For float and double, vectorised for this processor. An output may be an input of its size.
template <class T>
struct NormLoops {
  static NormLoops Get();

  // On a matrix with a column for each channel.
  void (*add_column_moments)(const Moments<T>& moments, std::int64_t rows, std::int64_t channels);
  void (*map_columns)(const ChannelMap<T>& map, std::int64_t rows, std::int64_t channels);
  // On contiguous elements of one channel.
  void (*add_moments)(const Moments<T>& moments, std::int64_t count);
  void (*map)(const ChannelMap<T>& map, std::int64_t count);

  // On one row of a layer norm, whose scale and bias may both be null. The gradient adds to dscale
  // and dbias.
  void (*normalize)(const T* x, const T* scale, const T* bias, T epsilon, std::int64_t length, T* y,
                    T& mean, T& rstd);
  void (*normalize_gradient)(const T* dy, const T* x, const T* scale, T mean, T rstd,
                             std::int64_t length, T* dx, T* dscale, T* dbias);
};

}  // namespace greenroom::cpu
