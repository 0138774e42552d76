// Allocation, pinned memory, virtual mappings and copies.
#include <unistd.h>

#include <cmath>

#include "tests/emulated_cuda/test_rig.h"

namespace greenroom::cuda {
namespace {

constexpr std::size_t kGranule = 1 << 16;
constexpr CUmemLocation kLocation = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
constexpr CUmemAllocationProp kProperties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                             .location = kLocation};
constexpr CUmemAccessDesc kAccess = {kLocation, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

// Linux refuses to copy from an address at which the process would fault.
bool HostCanRead(const void* address) {
  int ends[2];
  Must(pipe(ends));
  const bool readable = write(ends[1], address, 1) == 1;
  close(ends[0]);
  close(ends[1]);
  return readable;
}

TEST_CASE("device memory is limited, poisoned and closed to the host") {
  TestRig rig({.memory_capacity = 1000});
  const float* data = rig.Allocate(200);
  CHECK(!HostCanRead(data));
  CHECK(std::isnan(rig.Download(data, 200)[199]));
  CUdeviceptr more = 0;
  CHECK(rig.api.cuMemAlloc(&more, 201) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(rig.cuda.counters().live_device_bytes == 800);
  Must(rig.api.cuMemFree(AddressOf(data)));
  CHECK(rig.api.cuMemFree(AddressOf(data)) == CUDA_ERROR_INVALID_VALUE);
  CHECK(rig.Reported("no live allocation"));

  rig.cuda.FailAllocation(2, 2);
  for (const bool works : {true, false, false, true}) {
    CHECK((rig.api.cuMemAlloc(&more, 500) == CUDA_SUCCESS) == works);
  }
}

TEST_CASE("a bad access by a kernel loses the context") {
  TestRig rig;
  float* data = rig.Allocate(9);
  float on_host = 0;
  CUresult expected = CUDA_ERROR_ILLEGAL_ADDRESS;
  SECTION("one element too far") { rig.Add(rig.first, data, data + 1, 9); }
  SECTION("pageable memory") { rig.Add(rig.first, &on_host, data, 1); }
  SECTION("freed memory") {
    Must(rig.api.cuMemFree(AddressOf(data)));
    rig.Add(rig.first, data, data, 1);
  }
  SECTION("a vector off its alignment") {
    Must(rig.Launch("TestVector", rig.first, {data, data + 4}));
    Must(rig.api.cuStreamSynchronize(rig.first));
    Must(rig.Launch("TestVector", rig.first, {data, data + 5}));
    expected = CUDA_ERROR_MISALIGNED_ADDRESS;
  }
  CHECK(rig.api.cuStreamSynchronize(rig.first) == expected);
  CHECK(rig.api.cuStreamQuery(rig.second) == expected);
  CHECK(rig.Reported("address"));
}

TEST_CASE("a pinned buffer is read when its copy runs, and a pageable one makes the caller wait") {
  TestRig rig;
  float* data = rig.Allocate(2);
  void* pinned = nullptr;
  Must(rig.api.cuMemHostAlloc(&pinned, 4, 0));
  *static_cast<float*>(pinned) = 1;
  rig.cuda.HoldStreams();
  Must(rig.api.cuMemcpyHtoDAsync(AddressOf(data), pinned, 4, rig.first));
  *static_cast<float*>(pinned) = 2;
  rig.cuda.ReleaseStreams();
  CHECK(rig.cuda.counters().pageable_copies == 0);
  CHECK(rig.Download(data, 1)[0] == 2);
  CHECK(rig.cuda.counters().pageable_copies == 1);

  CHECK(rig.api.cuMemcpyHtoDAsync(AddressOf(data), pinned, 8, rig.first) != CUDA_SUCCESS);
  CHECK(rig.Reported("runs past"));
  CHECK(rig.api.cuMemcpyDtoDAsync(AddressOf(data), AddressOf(data) + 1, 4, rig.first) != 0);
  CHECK(rig.Reported("overlap"));
  CUdeviceptr mapped = 0;
  CHECK(rig.api.cuMemHostGetDevicePointer(&mapped, pinned, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(rig.Reported("DEVICEMAP"));
  CHECK(HostCanRead(pinned));
  Must(rig.api.cuMemFreeHost(pinned));
  CHECK(!HostCanRead(pinned));
  CHECK(rig.cuda.counters().live_pinned_bytes == 0);
}

TEST_CASE("a kernel writes to mapped host memory") {
  TestRig rig;
  void* pinned = nullptr;
  CUdeviceptr mapped = 0;
  Must(rig.api.cuMemHostAlloc(&pinned, 4, CU_MEMHOSTALLOC_DEVICEMAP));
  Must(rig.api.cuMemHostGetDevicePointer(&mapped, pinned, 0));
  rig.Add(rig.first, rig.Upload({6}), std::bit_cast<float*>(mapped), 1);
  Must(rig.api.cuStreamSynchronize(rig.first));
  CHECK(*static_cast<float*>(pinned) == 7);
}

TEST_CASE("virtual mappings follow the driver's rules") {
  TestRig rig({.granularity = kGranule});
  const Api& api = rig.api;
  const std::int64_t handles = rig.cuda.counters().live_handles;
  CUdeviceptr base = 0;
  CUmemGenericAllocationHandle low = 0;
  CUmemGenericAllocationHandle high = 0;
  Must(api.cuMemAddressReserve(&base, 4 * kGranule, 0, 0, 0));
  Must(api.cuMemCreate(&low, kGranule, &kProperties, 0));
  Must(api.cuMemCreate(&high, 2 * kGranule, &kProperties, 0));
  Must(api.cuMemMap(base, kGranule, 0, low, 0));
  Must(api.cuMemMap(base + kGranule, 2 * kGranule, 0, high, 0));
  Must(api.cuMemSetAccess(base, 3 * kGranule, &kAccess, 1));
  float* seam = std::bit_cast<float*>(base + kGranule) - 1;
  const CUdeviceptr last = base + 3 * kGranule;

  SECTION("neighbours form one range, and a page lives until its last mapping goes") {
    const std::vector<float> values = {1, 2};
    Must(api.cuMemcpyHtoDAsync(AddressOf(seam), values.data(), 8, rig.first));
    CHECK(rig.Download(seam, 2) == values);
    Must(api.cuMemRelease(low));
    Must(api.cuMemRelease(high));
    CHECK(rig.cuda.counters().live_device_bytes == 3 * kGranule);
    Must(api.cuMemUnmap(base, 3 * kGranule));
    Must(api.cuMemAddressFree(base, 4 * kGranule));
    CHECK(rig.cuda.counters().live_device_bytes == 0);
    CHECK(rig.cuda.counters().live_handles == handles);
  }
  SECTION("sizes and ranges are checked") {
    CHECK(api.cuMemCreate(&low, 4096, &kProperties, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(api.cuMemMap(base, kGranule, 0, low, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(api.cuMemMap(last, 2 * kGranule, 0, high, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(api.cuMemUnmap(base + kGranule, kGranule) == CUDA_ERROR_INVALID_VALUE);
    CHECK(api.cuMemAddressFree(base, 4 * kGranule) == CUDA_ERROR_INVALID_VALUE);
    CHECK(rig.Reported("cuMem"));
  }
  SECTION("a mapping is useless until access is granted") {
    rig.cuda.FailMap(1);
    CHECK(api.cuMemMap(last, kGranule, 0, low, 0) == CUDA_ERROR_OUT_OF_MEMORY);
    Must(api.cuMemMap(last, kGranule, 0, low, 0));
    rig.cuda.FailSetAccess(1);
    CHECK(api.cuMemSetAccess(last, kGranule, &kAccess, 1) == CUDA_ERROR_OUT_OF_MEMORY);
    rig.Add(rig.first, std::bit_cast<float*>(last), seam, 1);
    CHECK(api.cuStreamSynchronize(rig.first) == CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(rig.Reported("illegal address"));
  }
  SECTION("two addresses of one page race") {
    Must(api.cuMemMap(last, kGranule, 0, low, 0));
    Must(api.cuMemSetAccess(last, kGranule, &kAccess, 1));
    rig.Add(rig.first, seam, std::bit_cast<float*>(base), 1);
    rig.Add(rig.second, seam, std::bit_cast<float*>(last), 1);
    rig.cuda.WaitUntilIdle();
    CHECK(rig.Reported("race"));
  }
  SECTION("unmapping does not wait for a queued kernel") {
    rig.cuda.HoldStreams();
    rig.Add(rig.first, seam, seam, 1);
    Must(api.cuMemUnmap(base, kGranule));
    rig.cuda.ReleaseStreams();
    CHECK(api.cuStreamSynchronize(rig.first) == CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(rig.Reported("illegal address"));
  }
  SECTION("unmapping after a kernel that only happened to finish is caught too") {
    rig.Add(rig.first, seam, seam, 1);
    rig.cuda.WaitUntilIdle();
    Must(api.cuMemUnmap(base, kGranule));
    CHECK(rig.Reported("while in use"));
  }
}

}  // namespace
}  // namespace greenroom::cuda
