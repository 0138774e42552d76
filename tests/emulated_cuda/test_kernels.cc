#include "tests/emulated_cuda/test_kernels.h"

#include "tests/emulated_cuda/host_dialect.h"

namespace greenroom::cuda {

extern "C" __global__ void __launch_bounds__(64, 2) TestAdd(const TestParameters p) {
  for (std::int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < p.count;
       i += gridDim.x * blockDim.x) {
    Store(p.out + i * p.stride, Load(p.in + i * p.stride) + p.addend);
  }
}
GR_EXPORT_KERNEL(TestAdd);

// Every thread gets the sum of its block.
extern "C" __global__ void TestBlockSum(const TestParameters p) {
  __shared__ float sums[32];
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = Load(p.in + index);
  for (int delta = 16; delta > 0; delta /= 2) sum += __shfl_down_sync(~0U, sum, delta);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = threadIdx.x % 32 < blockDim.x / 32 ? sums[threadIdx.x % 32] : 0;
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  Store(p.out + index, sum);
}
GR_EXPORT_KERNEL(TestBlockSum);

// The halves of a warp meet apart, in groups of 8 lanes.
extern "C" __global__ void TestGroups(const TestParameters p) {
  const auto lane = static_cast<float>(threadIdx.x);
  Store(p.out + threadIdx.x, threadIdx.x < 16 ? __shfl_sync(0xffff, lane, 3, 8)
                                              : __shfl_down_sync(0xffff0000, lane, 2, 8));
}
GR_EXPORT_KERNEL(TestGroups);

extern "C" __global__ void TestPosition(const TestParameters p) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  __syncthreads();
  const unsigned index =
      ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  Store(p.out + index, static_cast<float>(index));
}
GR_EXPORT_KERNEL(TestPosition);

extern "C" __global__ void TestLastWriter(const TestParameters p) {
  Store(p.out, static_cast<float>(threadIdx.x));
}
GR_EXPORT_KERNEL(TestLastWriter);

extern "C" __global__ void TestVector(const TestParameters p) {
  struct __align__(16) Four {
    float values[4];
  };
  Store(reinterpret_cast<Four*>(p.out), Load(reinterpret_cast<const Four*>(p.in)));
}
GR_EXPORT_KERNEL(TestVector);

extern "C" __global__ void TestSkippedBarrier(const TestParameters) {
  if (threadIdx.x != 5) __syncthreads();
}
GR_EXPORT_KERNEL(TestSkippedBarrier);

extern "C" __global__ void TestTwoBarriers(const TestParameters) {
  if (threadIdx.x < 32) __syncthreads();
  if (threadIdx.x >= 32) __syncthreads();
}
GR_EXPORT_KERNEL(TestTwoBarriers);

extern "C" __global__ void TestMaskWithoutSelf(const TestParameters) { __shfl_sync(0xffff, 1, 0); }
GR_EXPORT_KERNEL(TestMaskWithoutSelf);

extern "C" __global__ void TestMaskTooWide(const TestParameters) {
  if (threadIdx.x % 32 < 16) __shfl_sync(~0U, 1, 0);
  __syncthreads();
}
GR_EXPORT_KERNEL(TestMaskTooWide);

extern "C" __global__ void TestExitedSource(const TestParameters) {
  if (threadIdx.x % 32 < 16) __shfl_xor_sync(~0U, 1, 16);
}
GR_EXPORT_KERNEL(TestExitedSource);

}  // namespace greenroom::cuda
