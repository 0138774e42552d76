#include "device/cuda/kernels/attention_graphs.h"

#include <algorithm>
#include <limits>

namespace greenroom::cuda {
namespace {

using Value = CudnnGraph::Value;
using enum AttentionOperand;

class Builder {
 public:
  Builder(const AttentionParameters& p, const AttentionPart& part) : p_(p), part_(part) {}

  CudnnGraph Forward(bool with_lse) && {
    const Value scores = HideFuture(Scores(Read(kQ, p_.q), ReadTransposed(kK, p_.k)));
    const Value top = g_.Reduce(CUDNN_REDUCE_TENSOR_MAX, scores);
    const Value powers = Exp(Sub(scores, top));
    const Value sum = g_.Reduce(CUDNN_REDUCE_TENSOR_ADD, powers);
    const Value lse =
        g_.Pointwise(CUDNN_POINTWISE_ADD, {top, g_.Pointwise(CUDNN_POINTWISE_LOG, {sum})});
    if (with_lse) StoreStatistic(lse, kLse);
    Value weights = g_.Pointwise(CUDNN_POINTWISE_DIV, {powers, sum});
    if (drops()) {
      weights = Times(weights, 1 / kept_share());
      weights = Mul(weights, Kept());
    }
    Write(g_.MatMul(g_.As(p_.dtype, weights), Read(kV, p_.v)), kY, p_.y);
    return std::move(g_);
  }

  CudnnGraph Backward() && {
    const Value q = Read(kQ, p_.q);
    const Value keys = ReadTransposed(kK, p_.k);
    const Value dy = Read(kDy, p_.dy);
    const Value kept = drops() ? Kept() : 0;
    const Value scores = Scores(q, keys);
    const Value delta = StoreStatistic(
        Times(g_.Reduce(CUDNN_REDUCE_TENSOR_ADD, Mul(dy, Read(kY, p_.y))), kept_share()), kDelta);
    const Value lse = g_.Operand(Place(kLse), DType::kFloat32, Statistics(), sizeof(float));
    const Value probabilities = Exp(HideFuture(Sub(scores, lse)));

    const Value weights =
        drops() ? Times(Mul(probabilities, kept), 1 / kept_share()) : probabilities;
    Write(g_.MatMul(g_.As(p_.dtype, g_.Transpose(weights)), dy), kDv, p_.dv);
    Value gradient = g_.MatMul(dy, ReadTransposed(kV, p_.v));
    if (drops()) gradient = Mul(gradient, kept);
    gradient = Mul(Sub(gradient, delta), probabilities);
    if (drops()) gradient = Times(gradient, 1 / kept_share());
    gradient = Times(gradient, p_.scale);
    Write(g_.MatMul(g_.As(p_.dtype, g_.Transpose(gradient)), q), kDk, p_.dk);
    // Without a float32 sum of dq in memory, cuDNN takes the engine that uses no atomics.
    Write(g_.MatMul(gradient, g_.Transpose(keys)), kDq, p_.dq);
    return std::move(g_);
  }

 private:
  static size_t Place(AttentionOperand operand) { return static_cast<size_t>(operand); }
  bool drops() const { return p_.dropout.ratio > 0; }
  float kept_share() const { return 1 - p_.dropout.ratio; }

  // An axis that broadcasts has a size of 1. cuDNN still wants a stride for it that it can use.
  Layout LayoutOf(const HeadMatrices& all) const {
    Layout layout{
        {part_.batch, std::max<std::int64_t>(part_.heads / all.served, 1), all.rows, all.columns},
        Dims(std::begin(all.strides), std::end(all.strides))};
    std::int64_t span = 1;
    for (size_t axis = 0; axis < 4; ++axis) {
      if (layout.strides[axis] == 0) layout.dims[axis] = 1;
      if (layout.dims[axis] > 1) span = std::max(span, layout.dims[axis] * layout.strides[axis]);
    }
    for (size_t axis = 0; axis < 3; ++axis) {
      if (layout.dims[axis] == 1) layout.strides[axis] = span;
    }
    return layout;
  }
  Layout Statistics() const { return Layout::Dense({part_.batch, part_.heads, p_.q.rows, 1}); }

  Value Read(AttentionOperand operand, const HeadMatrices& all) {
    return g_.Operand(Place(operand), p_.dtype, LayoutOf(all));
  }
  Value ReadTransposed(AttentionOperand operand, const HeadMatrices& all) {
    return g_.Operand(Place(operand), p_.dtype, LayoutOf(all).Transposed({0, 1, 3, 2}));
  }
  Value Kept() {
    Layout layout = Layout::Dense({part_.batch, part_.heads, p_.q.rows, part_.kept_pitch});
    layout.dims[3] = p_.k.rows;
    return g_.Operand(Place(kKept), p_.dtype, layout);
  }
  void Write(Value result, AttentionOperand operand, const HeadMatrices& all) {
    g_.Store(result, Place(operand), p_.dtype, LayoutOf(all));
  }
  Value StoreStatistic(Value result, AttentionOperand operand) {
    return g_.Store(result, Place(operand), DType::kFloat32, Statistics(), sizeof(float));
  }

  Value Mul(Value a, Value b) { return g_.Pointwise(CUDNN_POINTWISE_MUL, {a, b}); }
  Value Sub(Value a, Value b) { return g_.Pointwise(CUDNN_POINTWISE_SUB, {a, b}); }
  Value Exp(Value x) { return g_.Pointwise(CUDNN_POINTWISE_EXP, {x}); }
  Value Times(Value x, float factor) { return Mul(x, g_.Scalar(factor, 4)); }

  Value Scores(Value q, Value keys) {
    const Value scaled = Times(g_.MatMul(q, keys), p_.scale);
    if (p_.mask.rows == 0) return scaled;
    return g_.Pointwise(CUDNN_POINTWISE_ADD, {scaled, Read(kMask, p_.mask)});
  }

  Value HideFuture(Value scores) {
    if (!p_.causal) return scores;
    const Value seen = g_.Pointwise(CUDNN_POINTWISE_CMP_GE,
                                    {g_.Index(scores, 2), g_.Index(scores, 3)}, DType::kBool);
    const Value hidden = g_.Scalar(-std::numeric_limits<float>::infinity(), 4);
    return g_.Pointwise(CUDNN_POINTWISE_BINARY_SELECT, {scores, hidden, g_.As(DType::kBool, seen)});
  }

  const AttentionParameters& p_;
  const AttentionPart& part_;
  CudnnGraph g_;
};

}  // namespace

CudnnGraph AttentionGraph(const AttentionParameters& p, const AttentionPart& part, bool with_lse) {
  return Builder(p, part).Forward(with_lse);
}

CudnnGraph AttentionGradGraph(const AttentionParameters& p, const AttentionPart& part) {
  return Builder(p, part).Backward();
}

}  // namespace greenroom::cuda
