// Interprets an Expression, so that a fused chain reads and writes memory once. Every thread takes
// the same branch at each step, and spreads its cost over a vector of elements.
#pragma once

#include <cstdint>
#include <type_traits>

#include "device/cuda/device_code/conversions.cuh"
#include "device/cuda/device_code/elementwise_parameters.h"
#include "device/cuda/device_code/formulas.cuh"
#include "device/cuda/device_code/indexing.cuh"

namespace greenroom::cuda::on_device {

template <class T>
__device__ __forceinline__ Vector<T> RunStep(const ElementwiseStep& step, Vector<T> a,
                                             const Vector<T>& b, const Vector<T>& c) {
#define GR_CASE(name, operands, formula)                                                   \
  case Opcode::k##name:                                                                    \
    GR_UNROLL                                                                              \
    for (int i = 0; i < kLanesOf<T>; ++i) {                                                \
      a.lanes[i] = Formulas<T>::Of##name(a.lanes[i], b.lanes[i], c.lanes[i], alpha, beta); \
    }                                                                                      \
    break;
  if constexpr (std::is_integral_v<T>) {
    const T alpha = 0;
    const T beta = 0;
    switch (step.opcode) {
      GR_NUMERIC_OPS(GR_CASE)
      GR_INTEGER_OPS(GR_CASE)
      default:
        break;
    }
  } else {
    const T alpha = step.alpha;
    const T beta = step.beta;
    switch (step.opcode) {
      GR_NUMERIC_OPS(GR_CASE)
      GR_FLOAT_OPS(GR_CASE)
      default:
        break;
    }
  }
#undef GR_CASE
  return a;
}

template <class T>
__device__ __forceinline__ void Elementwise(const ElementwiseParameters& p) {
  // Each thread has a column to itself, so there is no barrier.
  __shared__ Vector<T> slots[kSlots][kElementwiseThreads];
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    for (int i = 0; i < p.input_count; ++i) {
      const ElementwiseInput& input = p.inputs[i];
      slots[i][threadIdx.x] = LoadConverted<T>(
          input.data, input.dtype, PositionOf(p.rows, input.strides, group.row, group.column),
          input.strides.column, group.count);
    }
    Vector<T> latest{};
    for (int i = 0; i < p.step_count; ++i) {
      const ElementwiseStep& step = p.steps[i];
      Vector<T> operands[3];
      GR_UNROLL
      for (int j = 0; j < 3; ++j) {
        operands[j] = latest;
        if (step.operands[j] != kLatest) operands[j] = slots[step.operands[j]][threadIdx.x];
      }
      if constexpr (std::is_integral_v<T>) {
        const bool divides = step.opcode == Opcode::kDiv || step.opcode == Opcode::kTruncatedMod ||
                             step.opcode == Opcode::kFlooredMod;
        bool by_zero = false;
        GR_UNROLL
        for (int j = 0; j < kLanesOf<T>; ++j)
          by_zero |= j < group.count && operands[1].lanes[j] == 0;
        // Threads that meet here all write the same.
        if (divides && by_zero && Load<std::int64_t>(p.fault) == 0)
          Store(p.fault, std::int64_t{kDividedByZero});
      }
      latest = RunStep<T>(step, operands[0], operands[1], operands[2]);
      if (step.result != kLatest) slots[step.result][threadIdx.x] = latest;
    }
    StoreConverted<T>(p.output, p.output_dtype, group.row * p.groups.row_length + group.column,
                      group.count, latest);
  }
}

GR_TYPED_KERNEL(Elementwise, Float32, float, kElementwiseThreads);
GR_TYPED_KERNEL(Elementwise, Float64, double, kElementwiseThreads);
GR_TYPED_KERNEL(Elementwise, Int64, std::int64_t, kElementwiseThreads);
GR_TYPED_KERNEL(Elementwise, Uint64, std::uint64_t, kElementwiseThreads);

}  // namespace greenroom::cuda::on_device
