// The part of CUDA C++ that our kernels are written in. The tests compile the same kernels for the
// host, with a definition of their own for everything here and for:
//   __global__ __device__ __host__ __forceinline__ __restrict__ __launch_bounds__ __align__,
//   __shared__ (of fixed size), threadIdx blockIdx blockDim gridDim, __syncthreads, __syncwarp,
//   __shfl_sync __shfl_xor_sync __shfl_down_sync, __umulhi, and the C library's math functions.
//
// A kernel is `extern "C" __global__ void Name(const Parameters p)`, with one plain struct, and is
// followed by GR_EXPORT_KERNEL(Name). It touches global memory only through Load and Store.
#pragma once

#include <cstdint>

#ifdef __CUDACC__

#define GR_EXPORT_KERNEL(name) static_assert(true)
// Goes before a loop over a thread's own array, which stays in registers only if the loop unrolls.
#define GR_UNROLL _Pragma("unroll")

namespace greenroom::cuda {

// `address` must be aligned to alignof(T). Give T an alignment of 16 for a vector access.
template <class T>
__device__ __forceinline__ T Load(const T* address) {
  return *address;
}
template <class T>
__device__ __forceinline__ void Store(T* address, const T& value) {
  *address = value;
}

// In PTX, because NVRTC comes without the toolkit's headers.
__device__ __forceinline__ float Float16BitsToFloat(std::uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
__device__ __forceinline__ std::uint16_t FloatToFloat16Bits(float value) {
  std::uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
__device__ __forceinline__ float BFloat16BitsToFloat(std::uint16_t bits) {
  return __uint_as_float(std::uint32_t{bits} << 16);
}
__device__ __forceinline__ std::uint16_t FloatToBFloat16Bits(float value) {
  std::uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

}  // namespace greenroom::cuda

#else

#define GR_UNROLL

#endif

// Defines the kernel `Body##Suffix`, which calls `Body<T>` with its `Body##Parameters`. Unless it
// is told that few resident blocks will do, ptxas spills registers to fit one more.
#define GR_TYPED_KERNEL(Body, Suffix, T, threads)          \
  extern "C" __global__ void __launch_bounds__(threads, 2) \
      Body##Suffix(const Body##Parameters p) {             \
    Body<T>(p);                                            \
  }                                                        \
  GR_EXPORT_KERNEL(Body##Suffix)
