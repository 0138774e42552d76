// Runs an operation graph one operation at a time, in float32.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "tests/emulated_cuda/convolution.h"
#include "tests/emulated_cuda/cudnn_graph.h"
#include "tests/emulated_cuda/device_access.h"
#include "tests/emulated_cuda/float_formats.h"

namespace greenroom::cuda::emulated {
namespace {

using Floats = std::vector<float>;

std::int64_t Count(const Sizes& sizes, std::size_t from = 0) {
  return std::accumulate(sizes.begin() + static_cast<std::ptrdiff_t>(from), sizes.end(),
                         std::int64_t{1}, std::multiplies());
}

Floats Rounded(Floats values, cudnnDataType_t type, bool as_tf32) {
  if (type == CUDNN_DATA_HALF) {
    for (float& value : values) value = Float16BitsToFloat(FloatToFloat16Bits(value));
  } else if (type == CUDNN_DATA_BFLOAT16) {
    for (float& value : values) value = BFloat16BitsToFloat(FloatToBFloat16Bits(value));
  } else if (as_tf32) {
    for (float& value : values) value = RoundToTf32(value);
  }
  return values;
}

Floats Broadcast(Floats values, const Sizes& from, const Sizes& to) {
  for (std::size_t axis = to.size(); axis-- > 0;) {
    if (from[axis] == to[axis]) continue;
    const std::int64_t inner = Count(to, axis + 1);
    Floats spread(values.size() * to[axis]);
    for (std::int64_t i = 0; i < std::ssize(spread) / inner; ++i)
      std::copy_n(values.begin() + i / to[axis] * inner, inner, spread.begin() + i * inner);
    values = std::move(spread);
  }
  return values;
}

float Apply(int mode, float x, float b, float t) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD:
      return x + b;
    case CUDNN_POINTWISE_SUB:
      return x - b;
    case CUDNN_POINTWISE_MUL:
      return x * b;
    case CUDNN_POINTWISE_DIV:
      return x / b;
    case CUDNN_POINTWISE_EXP:
      return std::exp(x);
    case CUDNN_POINTWISE_LOG:
      return std::log(x);
    case CUDNN_POINTWISE_CMP_GE:
      return x >= b ? 1 : 0;
    case CUDNN_POINTWISE_CMP_GT:
      return x > b ? 1 : 0;
    case CUDNN_POINTWISE_CMP_LT:
      return x < b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT:
      return t != 0 ? x : b;
    default:
      throw DeviceFault{DeviceFault::Kind::kIllegalInstruction, "the mode is not emulated"};
  }
}

Floats Pointwise(const GraphOperation& op, std::vector<Floats> in) {
  const Sizes& sizes = op.output.sizes;
  for (std::size_t i = 0; i < in.size(); ++i)
    in[i] = Broadcast(std::move(in[i]), op.inputs[i].sizes, sizes);
  Floats result(Count(sizes));
  const std::int64_t inner = Count(sizes, op.axis + 1);
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    result[i] = op.mode == CUDNN_POINTWISE_GEN_INDEX
                    ? static_cast<float>(i / inner % sizes[op.axis])
                    : Apply(op.mode, in[0][i], in[in.size() > 1 ? 1 : 0][i], in.back()[i]);
  }
  return result;
}

Floats Reduce(const GraphOperation& op, const Floats& x) {
  const bool sums = op.mode == CUDNN_REDUCE_TENSOR_ADD;
  Floats result(Count(op.output.sizes), sums ? 0 : -INFINITY);
  for (std::size_t i = 0; i < x.size(); ++i) {
    float& total = result[i / op.inputs[0].sizes.back()];
    total = sums ? total + x[i] : std::fmax(total, x[i]);
  }
  return result;
}

Floats Transpose(const Sizes& sizes, const Floats& x) {
  const std::int64_t rows = sizes[sizes.size() - 2];
  const std::int64_t columns = sizes.back();
  Floats result(x.size());
  for (std::int64_t i = 0; i < std::ssize(x); ++i)
    result[(i / (rows * columns) * columns + i % columns) * rows + i / columns % rows] = x[i];
  return result;
}

// The right side may have one head for several of the left.
Floats Multiply(const GraphOperation& op, const Floats& a, const Floats& b) {
  const Sizes& out = op.output.sizes;
  const std::int64_t depth = op.inputs[0].sizes[3];
  const std::int64_t served = out[1] / op.inputs[1].sizes[1];
  Floats result(Count(out));
  for (std::int64_t head = 0; head < out[0] * out[1]; ++head) {
    AddProduct(&a[head * out[2] * depth], &b[head / served * depth * out[3]],
               &result[head * out[2] * out[3]], out[2], out[3], depth);
  }
  return result;
}

Floats Convolve(const GraphOperation& op, const Floats& first, const Floats& second) {
  const auto with_depth = [](Sizes sizes) {
    if (sizes.size() == 4) sizes.insert(sizes.begin() + 2, 1);
    return sizes;
  };
  Convolution convolution{with_depth(op.x().sizes), with_depth(op.w().sizes),
                          with_depth(op.y().sizes)};
  std::ranges::copy_backward(op.pads_begin, convolution.pads.end());
  std::ranges::copy_backward(op.strides, convolution.strides.end());
  std::ranges::copy_backward(op.dilations, convolution.dilations.end());
  if (&op.y() == &op.output) return convolution.Output(first, second);
  return convolution.Gradient(first, second, /*of_weights=*/&op.w() == &op.output);
}

DeviceTensor At(std::uintptr_t address, const GraphTensor& tensor) {
  DeviceTensor view{.address = address, .sizes = tensor.sizes, .strides = tensor.strides};
  if (tensor.type == CUDNN_DATA_HALF) view.type = Number::kFloat16;
  if (tensor.type == CUDNN_DATA_BFLOAT16) view.type = Number::kBFloat16;
  return view;
}

}  // namespace

void GraphLaunch::operator()() const {
  const cudnnDataType_t operands = graph.front().inputs[0].type;
  std::map<std::int64_t, Floats> values;
  for (const auto& [id, scalar] : scalars) values[id] = {scalar};
  for (const GraphOperation& op : graph) {
    std::vector<Floats> in;
    for (const GraphTensor& input : op.inputs) {
      if (!values.contains(input.id)) values[input.id] = At(addresses.at(input.id), input).Read();
      in.push_back(values[input.id]);
    }
    Floats result;
    if (op.kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
      result = Pointwise(op, std::move(in));
    } else if (op.kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
      result = Reduce(op, in[0]);
    } else if (op.kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) {
      result = Transpose(op.inputs[0].sizes, in[0]);
    } else {
      for (Floats& side : in) side = Rounded(std::move(side), operands, tensor_cores);
      result = op.convolves() ? Convolve(op, in[0], in[1]) : Multiply(op, in[0], in[1]);
    }
    values[op.output.id] = Rounded(std::move(result), op.output.type, false);
  }
  ProtectInputs();
  workspace.Fill();
  for (const GraphOperation& op : graph) {
    if (!op.output.is_virtual)
      At(addresses.at(op.output.id), op.output).Write(values[op.output.id]);
  }
}

}  // namespace greenroom::cuda::emulated
