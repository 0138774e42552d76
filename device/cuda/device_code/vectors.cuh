// A thread's few neighbouring elements, moved in one access wherever their address allows.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "device/cuda/device_code/dialect.cuh"
#include "device/cuda/device_code/geometry.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda::on_device {

template <class T>
inline constexpr int kLanesOf = kVectorBytes / sizeof(T);

template <class T, int kLanes = kLanesOf<T>>
struct alignas(sizeof(T) * kLanes) Vector {
  T lanes[kLanes];
};

// If `To` is the smaller, it takes the low bytes.
template <class To, class From>
__device__ __forceinline__ To BitCast(const From& from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Views start at any element, so each access looks at its own address.
template <class T, int kLanes>
__device__ __forceinline__ bool IsWholeVector(const T* first, std::int64_t stride, int count) {
  return stride == 1 && count == kLanes &&
         reinterpret_cast<std::uintptr_t>(first) % (sizeof(T) * kLanes) == 0;
}

// Reads `count` elements that lie `stride` apart. The other lanes are zero.
template <class T, int kLanes = kLanesOf<T>>
__device__ __forceinline__ Vector<T, kLanes> LoadVector(const void* data, std::int64_t position,
                                                        std::int64_t stride, int count) {
  const T* const first = static_cast<const T*>(data) + position;
  if (IsWholeVector<T, kLanes>(first, stride, count)) {
    return Load(reinterpret_cast<const Vector<T, kLanes>*>(first));
  }
  Vector<T, kLanes> vector;
  GR_UNROLL
  for (int i = 0; i < kLanes; ++i) vector.lanes[i] = i < count ? Load(first + i * stride) : T{0};
  return vector;
}

template <class T, int kLanes>
__device__ __forceinline__ void StoreVector(void* data, std::int64_t position, std::int64_t stride,
                                            int count, const Vector<T, kLanes>& vector) {
  T* const first = static_cast<T*>(data) + position;
  if (IsWholeVector<T, kLanes>(first, stride, count)) {
    Store(reinterpret_cast<Vector<T, kLanes>*>(first), vector);
    return;
  }
  GR_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) Store(first + i * stride, vector.lanes[i]);
  }
}

template <class T, int kLanes, class Function>
__device__ __forceinline__ auto EachLane(const Vector<T, kLanes>& vector, Function function) {
  Vector<decltype(function(vector.lanes[0])), kLanes> result;
  GR_UNROLL
  for (int i = 0; i < kLanes; ++i) result.lanes[i] = function(vector.lanes[i]);
  return result;
}

template <class A, class B, int kLanes, class Function>
__device__ __forceinline__ Vector<A, kLanes> EachLane(Vector<A, kLanes> a,
                                                      const Vector<B, kLanes>& b,
                                                      Function function) {
  GR_UNROLL
  for (int i = 0; i < kLanes; ++i) a.lanes[i] = function(a.lanes[i], b.lanes[i]);
  return a;
}

__device__ __forceinline__ Vector<float> Filled(float value) {
  return {{value, value, value, value}};
}

#define GR_LANEWISE(op)                                                          \
  __device__ __forceinline__ Vector<float> operator op(const Vector<float>& a,   \
                                                       const Vector<float>& b) { \
    return EachLane(a, b, [](float x, float y) { return x op y; });              \
  }
GR_LANEWISE(+)
GR_LANEWISE(-)
GR_LANEWISE(*)
#undef GR_LANEWISE

// As LoadVector and StoreVector, for data of type T or, if that is float, a 16-bit float.
template <class T>
__device__ __forceinline__ Vector<T> LoadNumbers(const void* data, [[maybe_unused]] DType dtype,
                                                 std::int64_t position, std::int64_t stride,
                                                 int count) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype != DType::kFloat32) {
      return EachLane(LoadVector<std::uint16_t, kLanesOf<T>>(data, position, stride, count),
                      [dtype](std::uint16_t bits) {
                        return dtype == DType::kFloat16 ? Float16BitsToFloat(bits)
                                                        : BFloat16BitsToFloat(bits);
                      });
    }
  }
  return LoadVector<T>(data, position, stride, count);
}

template <class T>
__device__ __forceinline__ void StoreNumbers(void* data, [[maybe_unused]] DType dtype,
                                             std::int64_t position, std::int64_t stride, int count,
                                             const Vector<T>& vector) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype != DType::kFloat32) {
      StoreVector(data, position, stride, count, EachLane(vector, [dtype](float value) {
                    return dtype == DType::kFloat16 ? FloatToFloat16Bits(value)
                                                    : FloatToBFloat16Bits(value);
                  }));
      return;
    }
  }
  StoreVector(data, position, stride, count, vector);
}

// One float of 16 or 32 bits.
__device__ __forceinline__ float LoadNumber(const void* data, DType dtype, std::int64_t position) {
  return LoadNumbers<float>(data, dtype, position, 0, 1).lanes[0];
}
__device__ __forceinline__ void StoreNumber(void* data, DType dtype, std::int64_t position,
                                            float value) {
  StoreNumbers<float>(data, dtype, position, 0, 1, Filled(value));
}

// Calls `visit(T())` for the unsigned integer T of `size` bytes.
template <class Visitor>
__device__ __forceinline__ void VisitBits(int size, Visitor visit) {
  if (size == 1) visit(std::uint8_t{});
  if (size == 2) visit(std::uint16_t{});
  if (size == 4) visit(std::uint32_t{});
  if (size == 8) visit(std::uint64_t{});
}

}  // namespace greenroom::cuda::on_device
