#include "tests/emulated_cuda/convolution.h"

#include "tests/emulated_cuda/dense_math.h"

namespace greenroom::cuda::emulated {
namespace {

std::int64_t Volume(const std::vector<std::int64_t>& sizes) {
  return sizes[2] * sizes[3] * sizes[4];
}

// For each tap of the filter and each output position: where in a channel it reads, or -1 for
// padding.
std::vector<std::int64_t> Sources(const Convolution& convolution) {
  const std::int64_t taps = Volume(convolution.w);
  const std::int64_t positions = Volume(convolution.y);
  const std::vector<std::int64_t>& in = convolution.x;
  const std::vector<std::int64_t>& out = convolution.y;
  std::vector<std::int64_t> sources;
  sources.reserve(taps * positions);
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    std::array<std::int64_t, 3> origin{};
    std::int64_t rest = tap;
    for (int axis = 2; axis >= 0; --axis) {
      const std::int64_t size = convolution.w[2 + axis];
      origin[axis] = rest % size * convolution.dilations[axis] - convolution.pads[axis];
      rest /= size;
    }
    for (std::int64_t i = 0; i < out[2]; ++i) {
      const std::int64_t d = origin[0] + i * convolution.strides[0];
      for (std::int64_t j = 0; j < out[3]; ++j) {
        const std::int64_t h = origin[1] + j * convolution.strides[1];
        for (std::int64_t k = 0; k < out[4]; ++k) {
          const std::int64_t w = origin[2] + k * convolution.strides[2];
          const bool inside = d >= 0 && d < in[2] && h >= 0 && h < in[3] && w >= 0 && w < in[4];
          sources.push_back(inside ? (d * in[3] + h) * in[4] + w : -1);
        }
      }
    }
  }
  return sources;
}

}  // namespace

// One matrix product for each group of each image, over its unfolded windows.
Convolution::Floats Convolution::Output(const Floats& input, const Floats& weights) const {
  const std::vector<std::int64_t> sources = Sources(*this);
  const std::int64_t groups = x[1] / w[1];
  const std::int64_t filters = w[0] / groups;
  const std::int64_t positions = Volume(y);
  const std::int64_t depth = w[1] * Volume(w);
  Floats result(y[0] * y[1] * positions);
  Floats windows(depth * positions);
  for (std::int64_t part = 0; part < x[0] * groups; ++part) {
    float* next = windows.data();
    for (std::int64_t channel = 0; channel < w[1]; ++channel) {
      const float* plane = &input[(part * w[1] + channel) * Volume(x)];
      for (const std::int64_t source : sources) *next++ = source < 0 ? 0 : plane[source];
    }
    AddProduct(&weights[part % groups * filters * depth], windows.data(),
               &result[part * filters * positions], filters, positions, depth);
  }
  return result;
}

Convolution::Floats Convolution::Gradient(const Floats& dy, const Floats& other,
                                          bool of_weights) const {
  const std::vector<std::int64_t>& target = of_weights ? w : x;
  const std::vector<std::int64_t> sources = Sources(*this);
  const std::int64_t groups = x[1] / w[1];
  const std::int64_t taps = Volume(w);
  const std::int64_t positions = Volume(y);
  std::vector<double> sums(target[0] * target[1] * Volume(target));
  for (std::int64_t plane = 0; plane < y[0] * w[0]; ++plane) {
    const std::int64_t part = plane / (w[0] / groups);  // An image's group.
    for (std::int64_t i = 0; i < w[1] * taps; ++i) {
      const std::int64_t weight = plane % w[0] * w[1] * taps + i;
      const std::int64_t input = (part * w[1] + i / taps) * Volume(x);
      for (std::int64_t position = 0; position < positions; ++position) {
        const std::int64_t source = sources[i % taps * positions + position];
        if (source < 0) continue;
        sums[of_weights ? weight : input + source] +=
            dy[plane * positions + position] * other[of_weights ? input + source : weight];
      }
    }
  }
  return {sums.begin(), sums.end()};
}

}  // namespace greenroom::cuda::emulated
