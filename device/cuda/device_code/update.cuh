// The optimizer updates: one pass over a weight, its state and its gradient.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/update_parameters.h"
#include "device/cuda/device_code/vectors.cuh"
#include "graph/kernel_ops/update_math.h"

namespace greenroom::cuda::on_device {

// Calls `step(values of the operands, lane, rates)` for each element, and stores the variables.
template <class T, class Rate, int kVariables, class Step>
__device__ __forceinline__ void UpdateVariables(const UpdateParameters& p, Step step) {
  constexpr int kRates = static_cast<int>(Rate::kCount);
  T rates[kRates];
  GR_UNROLL
  for (int i = 0; i < kRates; ++i) rates[i] = Load(static_cast<const T*>(p.rates) + i);
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    std::int64_t positions[kVariables + 1];
    Vector<T> values[kVariables + 1];
    GR_UNROLL
    for (int i = 0; i <= kVariables; ++i) {
      positions[i] = PositionOf(p.rows, p.strides[i], group.row, group.column);
      values[i] =
          LoadNumbers<T>(p.operands[i], p.dtype, positions[i], p.strides[i].column, group.count);
    }
    GR_UNROLL
    for (int lane = 0; lane < kLanesOf<T>; ++lane) step(values, lane, rates);
    GR_UNROLL
    for (int i = 0; i < kVariables; ++i) {
      StoreNumbers<T>(p.operands[i], p.dtype, positions[i], p.strides[i].column, group.count,
                      values[i]);
    }
  }
}

template <class T>
__device__ __forceinline__ void AdamUpdate(const UpdateParameters& p) {
  UpdateVariables<T, kernel_op::AdamRate, 3>(p, [](Vector<T>* v, int i, const T* rates) {
    AdamStep(v[0].lanes[i], v[1].lanes[i], v[2].lanes[i], v[3].lanes[i], rates);
  });
}

template <class T>
__device__ __forceinline__ void MomentumUpdate(const UpdateParameters& p) {
  UpdateVariables<T, kernel_op::MomentumRate, 2>(p, [](Vector<T>* v, int i, const T* rates) {
    MomentumStep(v[0].lanes[i], v[1].lanes[i], v[2].lanes[i], rates);
  });
}

GR_TYPED_KERNEL(AdamUpdate, Float32, float, kBlockThreads);
GR_TYPED_KERNEL(AdamUpdate, Float64, double, kBlockThreads);
GR_TYPED_KERNEL(MomentumUpdate, Float32, float, kBlockThreads);
GR_TYPED_KERNEL(MomentumUpdate, Float64, double, kBlockThreads);

}  // namespace greenroom::cuda::on_device
