// What the source of a chain is written with (kernels/chain_source.h). A thread reads a vector of
// each input, keeps every step's result in registers, and writes a vector of the output.
#pragma once

#include <cstdint>
#include <type_traits>

#include "device/cuda/device_code/conversions.cuh"
#include "device/cuda/device_code/elementwise_parameters.h"
#include "device/cuda/device_code/formulas.cuh"
#include "device/cuda/device_code/indexing.cuh"

namespace greenroom::cuda::on_device {

template <class T, int kInputs>
struct ChainGroup {
  const ChainParameters<kInputs>& p;
  Group group;

  __device__ __forceinline__ Vector<T> Read(int input, int dtype) const {
    const Strides<kElementwiseAxes>& strides = p.inputs[input].strides;
    return LoadConverted<T>(p.inputs[input].data, static_cast<DType>(dtype),
                            PositionOf(p.rows, strides, group.row, group.column), strides.column,
                            group.count);
  }

  // `alpha` and `beta` are the bits of floats.
  template <Opcode kOpcode>
  __device__ __forceinline__ Vector<T> Apply(Vector<T> a, const Vector<T>& b, const Vector<T>& c,
                                             [[maybe_unused]] std::uint32_t alpha,
                                             [[maybe_unused]] std::uint32_t beta) const {
    T first = 0;
    T second = 0;
    if constexpr (!std::is_integral_v<T>) {
      first = BitCast<float>(alpha);
      second = BitCast<float>(beta);
    } else if constexpr (kOpcode == Opcode::kDiv || kOpcode == Opcode::kTruncatedMod ||
                         kOpcode == Opcode::kFlooredMod) {
      CheckDivisor(b);
    }
    GR_UNROLL
    for (int i = 0; i < kLanesOf<T>; ++i) {
#define GR_CASE(name, operands, formula)    \
  if constexpr (kOpcode == Opcode::k##name) \
    a.lanes[i] = Formulas<T>::Of##name(a.lanes[i], b.lanes[i], c.lanes[i], first, second);
      GR_ELEMENTWISE_OPS(GR_CASE)
#undef GR_CASE
    }
    return a;
  }

  __device__ __forceinline__ void Write(int dtype, const Vector<T>& values) const {
    StoreConverted<T>(p.output, static_cast<DType>(dtype),
                      group.row * p.groups.row_length + group.column, group.count, values);
  }

  __device__ __forceinline__ void CheckDivisor(const Vector<T>& divisor) const {
    bool is_zero = false;
    GR_UNROLL
    for (int i = 0; i < kLanesOf<T>; ++i) is_zero |= i < group.count && divisor.lanes[i] == 0;
    // Threads that meet here all write the same.
    if (is_zero && Load<std::int64_t>(p.fault) == 0) Store(p.fault, std::int64_t{kDividedByZero});
  }
};

template <class T, int kInputs, class Body>
__device__ __forceinline__ void ForEachGroup(const ChainParameters<kInputs>& p, Body body) {
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads())
    body(ChainGroup<T, kInputs>{p, GroupAt(p.groups, index)});
}

}  // namespace greenroom::cuda::on_device
