// What the definitions of ONNX Runtime's ops share. They compute 16-bit floats in float32, and fail
// as Emitter does.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "graph/ir/op_context.h"

namespace greenroom::microsoft {

// Input `i`, as Emitter::Unrounded gives it.
inline ValueId Wide(OpContext& op, size_t i) { return op.emit().Unrounded(op.in(i)); }

inline ValueId Times(OpContext& op, ValueId x, double factor) {
  return factor == 1 ? x : op.Op("Mul", {x, op.emit().Scalar(factor, op.emit().dtype(x))});
}

// `x` plus input `i`, if that is there.
inline ValueId Plus(OpContext& op, ValueId x, size_t i) {
  return op.has(i) ? op.Op("Add", {x, Wide(op, i)}) : x;
}

// The node's attributes but `own`, for another op.
inline Attributes AttributesBut(OpContext& op, std::initializer_list<const char*> own) {
  Attributes attributes = op.ReadAllAttributes();
  for (const char* const name : own) attributes.erase(name);
  return attributes;
}

// Refuses the inputs from `first` on, and attributes that are set to something other than 0.
inline Status RequireNo(OpContext& op, size_t first,
                        std::initializer_list<std::string_view> attributes) {
  for (size_t i = first; i < op.inputs().size(); ++i) {
    if (op.has(i)) return Unsupported("input {} is not supported", i);
  }
  for (const std::string_view name : attributes) {
    if (op.Int(name, 0) != 0) return Unsupported("the attribute {} is not supported", Quoted(name));
  }
  return {};
}

// x / sqrt(mean(x * x) + epsilon) * scale, over the axes from `axis` on; and the reciprocal root.
std::vector<ValueId> RmsNorm(OpContext& op, ValueId x, ValueId scale, size_t axis, float epsilon);

// (a - a_zero) (b - b_zero) * a_scale * b_scale, in float32. Any zero point may be left out.
ValueId IntegerMatMulToFloat(OpContext& op, ValueId a, ValueId b, ValueId a_scale, ValueId b_scale,
                             ValueId a_zero, ValueId b_zero);

// [batch, tokens, heads * depth] as [batch, heads, tokens, depth].
Result<ValueId> SplitHeads(OpContext& op, ValueId x, std::int64_t heads);

struct AttentionOptions {
  ValueId bias;     // It is added to the scores, and has four axes.
  float scale = 0;  // 0 for the usual one.
  float softcap = 0;
  ValueId sinks;  // A further score for each head, whose probability is dropped.
};
// From heads of queries, and as many or fewer of keys and values, to [batch, tokens, channels].
Result<ValueId> Attend(OpContext& op, ValueId q, ValueId k, ValueId v,
                       const AttentionOptions& options);

}  // namespace greenroom::microsoft
