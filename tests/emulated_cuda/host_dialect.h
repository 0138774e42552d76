// The host's side of device/cuda/device_code/dialect.cuh: included before the source of a kernel,
// it makes that source ordinary C++. It cannot share a file with NVIDIA's headers.
#pragma once

#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tests/emulated_cuda/device_access.h"
#include "tests/emulated_cuda/float_formats.h"
#include "tests/emulated_cuda/grid.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
// One block runs at a time. GCC overlooks the uses of a static variable in a generic lambda.
#define __shared__ static __attribute__((unused))

// It stands between `extern "C" void` and the kernel's name. It ends that declaration, leaves the
// bound for the GR_EXPORT_KERNEL that counts next, and begins the declaration again.
#define __launch_bounds__(threads, ...)                                                    \
  GreenroomNeverDefined();                                                                 \
  static constexpr unsigned MostThreads(::greenroom::cuda::emulated::Place<__COUNTER__>) { \
    return threads;                                                                        \
  }                                                                                        \
  extern "C" void

#define GR_EXPORT_KERNEL(name)                          \
  [[maybe_unused]] static const bool kExported_##name = \
      ::greenroom::cuda::emulated::ExportKernel<&name>( \
          #name, &name, MostThreads(::greenroom::cuda::emulated::Place<__COUNTER__ - 1>()))

namespace greenroom::cuda {
namespace emulated {

template <int>
struct Place {};

// For a kernel without __launch_bounds__.
template <int kPlace>
constexpr unsigned MostThreads(Place<kPlace>) {
  return 1024;
}

template <auto kKernel, class Parameters>
bool ExportKernel(const char* name, void (*)(Parameters), unsigned most_threads) {
  static_assert(std::is_trivially_copyable_v<Parameters>);
  static_assert(alignof(Parameters) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
  return RegisterKernel({name, sizeof(Parameters), most_threads, [](const void* parameters) {
                           kKernel(*static_cast<const Parameters*>(parameters));
                         }});
}

// Reads from `source`, counted from the start of this lane's group of `width` lanes. A lane that
// would read beyond its group keeps its own value.
template <class T>
T Shuffle(unsigned mask, T value, std::int64_t source, int width) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "CUDA shuffles numbers only");
  if (width < 1 || width > kWarpSize || !std::has_single_bit(static_cast<unsigned>(width))) {
    throw DeviceFault{DeviceFault::Kind::kIllegalInstruction, "bad shuffle width"};
  }
  const int lane = position.lane;
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = ExchangeInWarp(mask, bits, source < width ? (lane & -width) + source : lane);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace emulated

template <class T>
T Load(const T* address) {
  return emulated::LoadDevice<T>(std::bit_cast<std::uintptr_t>(address));
}
template <class T>
void Store(T* address, const T& value) {
  emulated::StoreDevice<T>(std::bit_cast<std::uintptr_t>(address), value);
}

}  // namespace greenroom::cuda

static constexpr const auto& threadIdx = greenroom::cuda::emulated::position.thread;
static constexpr const auto& blockIdx = greenroom::cuda::emulated::position.block;
static constexpr const auto& blockDim = greenroom::cuda::emulated::position.block_size;
static constexpr const auto& gridDim = greenroom::cuda::emulated::position.grid_size;
inline constexpr int warpSize = greenroom::cuda::emulated::kWarpSize;

inline void __syncthreads(int line = __builtin_LINE()) {
  greenroom::cuda::emulated::SynchronizeBlock(line);
}
inline void __syncwarp(unsigned mask = ~0U) {
  greenroom::cuda::emulated::ExchangeInWarp(mask, 0, greenroom::cuda::emulated::position.lane);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return greenroom::cuda::emulated::Shuffle(mask, value, source & (width - 1), width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  const std::int64_t lane = greenroom::cuda::emulated::position.lane;
  return greenroom::cuda::emulated::Shuffle(mask, value, (lane & (width - 1)) + delta, width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes, int width = warpSize) {
  const int lane = greenroom::cuda::emulated::position.lane;
  const int source = (lane ^ lanes) & (warpSize - 1);
  return greenroom::cuda::emulated::Shuffle(mask, value, source - (lane & -width), width);
}

inline unsigned __umulhi(unsigned a, unsigned b) { return std::uint64_t{a} * b >> 32; }
inline std::uint64_t __umul64hi(std::uint64_t a, std::uint64_t b) {
  return static_cast<__uint128_t>(a) * b >> 64;
}

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
// The C library declares these two names and does not export them.
#define __expf expf
#define __logf logf
// NOLINTEND(bugprone-reserved-identifier)

inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline double rsqrt(double value) { return 1 / sqrt(value); }

template <class T>
T min(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) return fmin(a, b);
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) return fmax(a, b);
  return a < b ? b : a;
}
