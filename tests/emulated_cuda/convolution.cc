#include "tests/emulated_cuda/convolution.h"

#include <cmath>
#include <vector>

#include "tests/emulated_cuda/device_access.h"

namespace greenroom::cuda::emulated {
namespace {

std::int64_t Volume(const DeviceTensor& tensor) {
  return tensor.sizes[2] * tensor.sizes[3] * tensor.sizes[4];
}

// For each tap of the filter and each output position: where in a channel it reads, or -1 for
// padding.
std::vector<std::int64_t> Sources(const Convolution& convolution) {
  const std::int64_t taps = Volume(convolution.w);
  const std::int64_t positions = Volume(convolution.y);
  const std::vector<std::int64_t>& in = convolution.x.sizes;
  const std::vector<std::int64_t>& out = convolution.y.sizes;
  std::vector<std::int64_t> sources;
  sources.reserve(taps * positions);
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    std::array<std::int64_t, 3> origin{};
    std::int64_t rest = convolution.flipped ? taps - 1 - tap : tap;
    for (int axis = 2; axis >= 0; --axis) {
      const std::int64_t size = convolution.w.sizes[2 + axis];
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

// One matrix product for each group of each image, over its unfolded windows.
std::vector<float> Convolve(const Convolution& convolution) {
  const std::vector<float> input = convolution.x.Read(convolution.tf32);
  const std::vector<float> weights = convolution.w.Read(convolution.tf32);
  const std::vector<std::int64_t> sources = Sources(convolution);
  const std::int64_t channels = convolution.w.sizes[1];
  const std::int64_t filters = convolution.w.sizes[0] / convolution.groups;
  const std::int64_t positions = Volume(convolution.y);
  const std::int64_t depth = channels * Volume(convolution.w);
  const std::int64_t parts = convolution.x.sizes[0] * convolution.groups;
  std::vector<float> result(parts * filters * positions);
  std::vector<float> windows(depth * positions);
  for (std::int64_t part = 0; part < parts; ++part) {
    float* next = windows.data();
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const float* plane = &input[(part * channels + channel) * Volume(convolution.x)];
      for (const std::int64_t source : sources) *next++ = source < 0 ? 0 : plane[source];
    }
    AddProduct(&weights[part % convolution.groups * filters * depth], windows.data(),
               &result[part * filters * positions], filters, positions, depth);
  }
  return result;
}

}  // namespace

void Convolution::operator()() const {
  const bool in_place = z.address == y.address;
  std::vector<float> result = Convolve(*this);
  std::vector<float> shifts;
  std::vector<float> addends;
  if (bias.address != 0) shifts = bias.Read();
  if (beta != 0 && !in_place) addends = z.Read();
  ProtectInputs();
  workspace.Fill();
  if (beta != 0 && in_place) addends = z.Read();

  for (std::size_t i = 0; i < result.size(); ++i) {
    float value = alpha * result[i];
    if (!addends.empty()) value += beta * addends[i];
    if (!shifts.empty()) value += shifts[i];
    result[i] = relu && (value < 0 || (!relu_keeps_nan && std::isnan(value))) ? 0 : value;
  }
  y.Write(result);
}

void ConvolutionGradient::operator()() const {
  const DeviceTensor& target = of_weights ? forward.w : forward.x;
  const std::vector<float> dy = forward.y.Read(forward.tf32);
  const std::vector<float> other = (of_weights ? forward.x : forward.w).Read(forward.tf32);
  ProtectInputs();
  forward.workspace.Fill();

  const std::vector<std::int64_t> sources = Sources(forward);
  const std::int64_t filters = forward.w.sizes[0];
  const std::int64_t channels = forward.w.sizes[1];
  const std::int64_t taps = Volume(forward.w);
  const std::int64_t positions = Volume(forward.y);
  std::vector<double> sums(target.sizes[0] * target.sizes[1] * Volume(target));
  for (std::int64_t plane = 0; plane < forward.y.sizes[0] * filters; ++plane) {
    const std::int64_t filter = plane % filters;
    const std::int64_t part = plane / (filters / forward.groups);  // An image's group.
    for (std::int64_t i = 0; i < channels * taps; ++i) {
      const std::int64_t weight = filter * channels * taps + i;
      const std::int64_t input = (part * channels + i / taps) * Volume(forward.x);
      for (std::int64_t position = 0; position < positions; ++position) {
        const std::int64_t source = sources[i % taps * positions + position];
        if (source < 0) continue;
        sums[of_weights ? weight : input + source] += forward.alpha *
                                                      dy[plane * positions + position] *
                                                      other[of_weights ? input + source : weight];
      }
    }
  }
  target.Write({sums.begin(), sums.end()});
}

}  // namespace greenroom::cuda::emulated
