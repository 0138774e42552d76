#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/ir/expression.h"
#include "graph/ir/graph.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cpu {

// Applies one opcode to `count` elements. Operands that the opcode lacks are not read, and `out`
// may be one of the operands.
template <class T>
using ElementFunction = void (*)(const T* a, const T* b, const T* c, T* out, size_t count,
                                 float alpha, float beta);

// Null if `opcode` has no meaning for T. The float functions are vectorised for this processor.
template <class T>
ElementFunction<T> FindElementFunction(Opcode opcode);
template <>
ElementFunction<float> FindElementFunction<float>(Opcode opcode);

// What combines two partial results. A mean still has to be divided.
inline Opcode CombiningOpcode(Reduction reduction) {
  constexpr Opcode kOpcodes[] = {Opcode::kAdd, Opcode::kAdd, Opcode::kMul, Opcode::kMax,
                                 Opcode::kMin};
  return kOpcodes[static_cast<size_t>(reduction)];
}

inline bool IsComputeType(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kInt64 ||
         dtype == DType::kUint64;
}

// For KernelDef::supports. It looks at the first input.
inline bool TakesComputeType(const Graph& graph, const Node& node) {
  return IsComputeType(graph.type(node.inputs[0]).dtype);
}

// Returns `visit(T())` for one of the four types that Expressions compute in.
template <class Visitor>
decltype(auto) VisitComputeType(DType dtype, const Visitor& visit) {
  if (dtype == DType::kFloat64) return visit(double{});
  if (dtype == DType::kInt64) return visit(std::int64_t{});
  if (dtype == DType::kUint64) return visit(std::uint64_t{});
  return visit(float{});
}

}  // namespace greenroom::cpu
