// Which operations cuDNN's stand-in finds valid, and which graphs its engines take.
#include <algorithm>

#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/cudnn_graph.h"

namespace greenroom::cuda::emulated {
namespace {

constexpr cudnnStatus_t kBad = CUDNN_STATUS_BAD_PARAM;
constexpr auto kForward = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
constexpr auto kOfInput = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
constexpr auto kMatMul = CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;

void CheckConvolution(const GraphOperation& op) {
  const Sizes& x = op.x().sizes;
  const Sizes& w = op.w().sizes;
  const Sizes& y = op.y().sizes;
  Require(x.size() == op.strides.size() + 2 && (x.size() == 4 || x.size() == 5), kBad,
          "a convolution has two or three dimensions");
  Require(x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0, kBad,
          "the channels do not agree with the filter and the groups");
  Require(y[0] == x[0] && y[1] == w[0], kBad, "the output's batch or channels are wrong");
  for (std::size_t i = 0; i < op.strides.size(); ++i) {
    Require(op.pads_begin.at(i) >= 0 && op.pads_end.at(i) >= 0 && op.strides[i] > 0 &&
                op.dilations.at(i) > 0,
            kBad, "a stride or dilation is not positive, or a padding is negative");
    const std::int64_t room =
        x[2 + i] + op.pads_begin[i] + op.pads_end[i] - ((w[2 + i] - 1) * op.dilations[i] + 1);
    Require(room >= 0 && y[2 + i] == room / op.strides[i] + 1, kBad,
            "the output's size is not the one that the convolution gives");
  }
}

bool HasChannelsLast(const GraphTensor& tensor) {
  return tensor.sizes[1] == 1 || tensor.strides[1] == 1;
}

std::vector<Engine> ConvolutionEngines(const OperationGraph& graph) {
  const GraphOperation& op = graph.front();
  if (!HasChannelsLast(op.x()) || !HasChannelsLast(op.w()) || !HasChannelsLast(op.y())) return {};
  const bool only_adds =
      graph.size() <= 3 && std::all_of(graph.begin() + 1, graph.end(), [](const auto& next) {
        return next.mode == CUDNN_POINTWISE_ADD;
      });
  if (graph.size() == 1 || (only_adds && op.kind == kForward)) {
    return {{.notes = {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
            {.notes = {CUDNN_NUMERICAL_NOTE_WINOGRAD}},
            {.notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, .workspace = 1024},
            {.workspace = 1024}};
  }
  // The engine that fuses at run time moves channels as vectors of 32 bits at the least.
  if (op.w().sizes[0] % 2 != 0 || op.w().sizes[1] % 2 != 0) return {};
  return {{.notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, .compiles = true}};
}

// A head's rows are contiguous, and start at multiples of 16 bytes.
bool MovesAsVectors(const GraphTensor& tensor) {
  int contiguous = 0;
  for (std::size_t axis = 0; axis < 4; ++axis) {
    if (axis >= 2 && tensor.strides[axis] == 1) {
      ++contiguous;
    } else if (tensor.strides[axis] % 8 != 0) {
      return false;
    }
  }
  return contiguous > 0 && tensor.alignment >= 16;
}

std::vector<Engine> AttentionEngines(const OperationGraph& graph, bool resizes) {
  const auto products = std::ranges::count(graph, kMatMul, &GraphOperation::kind);
  const bool backward = products == 5;
  const GraphTensor& q = graph.front().inputs[0];
  const Sizes& scores = graph.front().output.sizes;
  if ((products != 2 && !backward) || q.sizes.size() != 4 || q.sizes[3] % 8 != 0 ||
      q.sizes[3] > (backward ? 128 : 256) || scores[3] == 1 ||
      (backward && (q.type == CUDNN_DATA_FLOAT || scores[2] == 1 || resizes)))
    return {};
  for (const GraphOperation& op : graph) {
    if (op.kind != kMatMul) continue;
    for (const GraphTensor& tensor : {op.inputs[0], op.inputs[1], op.output}) {
      if (!tensor.is_virtual && (tensor.type != q.type || !MovesAsVectors(tensor))) return {};
    }
  }
  // The deterministic gradient keeps that of the scores.
  const std::int64_t kept = backward ? 2 * scores[0] * scores[1] * scores[2] * scores[3] : 0;
  return {{.notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, .compiles = true, .workspace = 256 + kept}};
}

}  // namespace

const GraphTensor& GraphOperation::x() const {
  if (kind == kForward) return inputs[0];
  return kind == kOfInput ? output : inputs[1];
}
const GraphTensor& GraphOperation::w() const {
  return kind == kForward || kind == kOfInput ? inputs[1] : output;
}
const GraphTensor& GraphOperation::y() const { return kind == kForward ? output : inputs[0]; }

void CheckOperation(const GraphOperation& op) {
  const Sizes& out = op.output.sizes;
  const std::size_t last = out.size() - 1;
  for (const GraphTensor& input : op.inputs)
    Require(input.sizes.size() == out.size(), kBad, "an operation's tensors differ in rank");
  Require(!op.output.by_value, kBad, "a result cannot be passed by value");
  if (op.convolves()) return CheckConvolution(op);
  if (op.kind == kMatMul) {
    const Sizes& a = op.inputs[0].sizes;
    const Sizes& b = op.inputs[1].sizes;
    Require(out.size() == 4 && a[3] == b[2] && out == Sizes{a[0], a[1], a[2], b[3]} &&
                a[0] == b[0] && a[1] % b[1] == 0,
            kBad, "the matrices do not fit");
  } else if (op.kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
    for (const GraphTensor& input : op.inputs) {
      for (std::size_t axis = 0; axis <= last; ++axis) {
        Require(input.sizes[axis] == out[axis] || input.sizes[axis] == 1, kBad,
                "an operand does not broadcast to the result");
      }
    }
  } else if (op.kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
    Require(out[last] == 1 && std::equal(out.begin(), out.end() - 1, op.inputs[0].sizes.begin()),
            CUDNN_STATUS_NOT_SUPPORTED, "only reductions of the last axis are emulated");
  } else {
    const GraphTensor& in = op.inputs[0];
    Require(out[last] == in.sizes[last - 1] && op.output.strides[last] == in.strides[last - 1] &&
                out[last - 1] == in.sizes[last] && op.output.strides[last - 1] == in.strides[last],
            CUDNN_STATUS_NOT_SUPPORTED, "only a reshape that transposes matrices is emulated");
  }
}

std::vector<Engine> EnginesFor(const OperationGraph& graph, bool resizes) {
  if (graph.front().convolves()) return ConvolutionEngines(graph);
  return graph.front().kind == kMatMul ? AttentionEngines(graph, resizes) : std::vector<Engine>();
}

}  // namespace greenroom::cuda::emulated
