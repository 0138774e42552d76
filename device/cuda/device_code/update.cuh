// The optimizer updates: one pass over a weight, its state and its gradient.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/indexing.cuh"
#include "device/cuda/device_code/update_parameters.h"
#include "device/cuda/device_code/vectors.cuh"
#include "graph/kernel_ops/update_math.h"

namespace greenroom::cuda::on_device {

struct Adam {
  static constexpr int kVariables = 3;
  static constexpr int kRates = static_cast<int>(kernel_op::AdamRate::kCount);

  template <class T>
  static __device__ __forceinline__ void Step(Vector<T>* v, int i, const T* rates) {
    AdamStep(v[0].lanes[i], v[1].lanes[i], v[2].lanes[i], v[3].lanes[i], rates);
  }
};

struct Momentum {
  static constexpr int kVariables = 2;
  static constexpr int kRates = static_cast<int>(kernel_op::MomentumRate::kCount);

  template <class T>
  static __device__ __forceinline__ void Step(Vector<T>* v, int i, const T* rates) {
    MomentumStep(v[0].lanes[i], v[1].lanes[i], v[2].lanes[i], rates);
  }
};

struct VectorPlace {
  std::int64_t position;
  std::int64_t stride;
};

// Updates `count` elements. `place_of(i)` says where they lie in operand `i`.
template <class T, class Rule, class PlaceOf>
__device__ __forceinline__ void UpdateVector(void* const* operands, DType dtype,
                                             const void* stored_rates, int count,
                                             PlaceOf place_of) {
  T rates[Rule::kRates];
  GR_UNROLL
  for (int i = 0; i < Rule::kRates; ++i) rates[i] = Load(static_cast<const T*>(stored_rates) + i);
  VectorPlace places[Rule::kVariables + 1];
  Vector<T> values[Rule::kVariables + 1];
  GR_UNROLL
  for (int i = 0; i <= Rule::kVariables; ++i) {
    places[i] = place_of(i);
    values[i] = LoadNumbers<T>(operands[i], dtype, places[i].position, places[i].stride, count);
  }
  GR_UNROLL
  for (int lane = 0; lane < kLanesOf<T>; ++lane) Rule::Step(values, lane, rates);
  GR_UNROLL
  for (int i = 0; i < Rule::kVariables; ++i)
    StoreNumbers<T>(operands[i], dtype, places[i].position, places[i].stride, count, values[i]);
}

template <class T, class Rule>
__device__ __forceinline__ void Update(const UpdateParameters& p) {
  for (std::int64_t index = GridThread(); index < p.groups.count; index += GridThreads()) {
    const Group group = GroupAt(p.groups, index);
    UpdateVector<T, Rule>(p.operands, p.dtype, p.rates, group.count, [&](int i) {
      return VectorPlace{PositionOf(p.rows, p.strides[i], group.row, group.column),
                         p.strides[i].column};
    });
  }
}

template <class T, class Rule>
__device__ __forceinline__ void Update(const UpdatesParameters& p) {
  for (std::int64_t index = GridThread(); index < p.vectors; index += GridThreads()) {
    int found = 0;  // The last tensor that starts no later.
    for (int step = kMostUpdatedTensors / 2; step > 0; step /= 2) {
      if (found + step < p.count && p.tensors[found + step].first_vector <= index) found += step;
    }
    const UpdatesParameters::Tensor& tensor = p.tensors[found];
    const std::int64_t position = (index - tensor.first_vector) * kLanesOf<T>;
    UpdateVector<T, Rule>(tensor.operands, p.dtype, tensor.rates,
                          AtMost(kLanesOf<T>, tensor.elements - position),
                          [position](int /*operand*/) { return VectorPlace{position, 1}; });
  }
}

#define GR_UPDATE_KERNELS(Name, Rule)                               \
  template <class T>                                                \
  __device__ __forceinline__ void Name(const Name##Parameters& p) { \
    Update<T, Rule>(p);                                             \
  }                                                                 \
  GR_TYPED_KERNEL(Name, Float32, float, kBlockThreads);             \
  GR_TYPED_KERNEL(Name, Float64, double, kBlockThreads)
GR_UPDATE_KERNELS(AdamUpdate, Adam);
GR_UPDATE_KERNELS(AdamUpdates, Adam);
GR_UPDATE_KERNELS(MomentumUpdate, Momentum);
GR_UPDATE_KERNELS(MomentumUpdates, Momentum);
#undef GR_UPDATE_KERNELS

}  // namespace greenroom::cuda::on_device
