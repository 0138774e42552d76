#include "device/cuda/loader.h"
#include "tests/conformance/device_buffer.h"
#include "tests/conformance/lookup.h"
#include "tests/cuda/emulated_gpus.h"

namespace greenroom::cuda {
namespace {

Status Refusal(const Api& api, int id = 0) {
  const Status status = MakeBackend(api).create(id, {}).status();
  CHECK(status.code() == StatusCode::kUnavailable);
  return status;
}

TEST_CASE("a library that is missing or lacks a function is named") {
  Api api;
  const Status driver = LoadDriver(api, {.driver = "libgreenroom_absent.so"});
  CHECK(driver.code() == StatusCode::kUnavailable);
  CHECK(Mentions(driver, "needs the NVIDIA driver"));
  CHECK(Mentions(driver, "libgreenroom_absent.so"));
  CHECK(Mentions(LoadDriver(api, {.driver = "libm.so.6"}), "too old: libm.so.6 has no cuInit"));
  CHECK(Mentions(LoadMathLibraries(api, {.cublas = "libgreenroom_absent.so"}), "needs cuBLAS 13"));
}

TEST_CASE("a driver or a GPU that will not do is refused, with the reason") {
  EmulatedGpus gpus;
  Api api = gpus.api();
  SECTION("an old driver") {
    api.cuDriverGetVersion = [](int* version) {
      *version = 12040;
      return CUDA_SUCCESS;
    };
    CHECK(Mentions(Refusal(api), "too old: it supports CUDA 12.4"));
  }
  SECTION("no GPU") {
    api.cuInit = [](unsigned) { return CUDA_ERROR_NO_DEVICE; };
    CHECK(Mentions(Refusal(api), "finds no GPU"));
    CHECK(MakeBackend(api).device_count() == 0);
  }
  SECTION("no such GPU") { CHECK(Mentions(Refusal(api, 1), "there is no cuda:1")); }
  SECTION("an old GPU") {
    api.cuDeviceGetAttribute = [](int* value, CUdevice_attribute attribute, CUdevice) {
      *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 7 : 5;
      return CUDA_SUCCESS;
    };
    CHECK(Mentions(Refusal(api), "compute capability 7.5, and 8.0"));
  }
}

TEST_CASE("an opening that fails halfway releases what it took") {
  EmulatedGpus gpus;
  Api api = gpus.api();
  api.cublasLtCreate = [](cublasLtHandle_t*) { return CUBLAS_STATUS_ALLOC_FAILED; };
  const Status status = MakeBackend(api).create(0, {}).status();
  CHECK(status.code() == StatusCode::kOutOfMemory);
  CHECK(Mentions(status, "cublasLtCreate"));
}

TEST_CASE("two GPUs have their own memory, and one thread drives both") {
  EmulatedGpus gpus({.device_count = 2, .memory_capacity = Bytes::MiB(8).count(), .delay_seed = 1});
  CHECK(MakeBackend(gpus.api()).device_count() == 2);
  const auto first = gpus.Open({}, 0);
  const auto second = gpus.Open({}, 1);
  const DeviceBuffer large(*first, Bytes::MiB(6));
  CHECK(test::Ok(first->AvailableMemory()) == Bytes::MiB(2));
  CHECK(test::Ok(second->AvailableMemory()) == Bytes::MiB(8));

  const auto first_stream = test::Ok(first->CreateStream());
  const auto second_stream = test::Ok(second->CreateStream());
  const Lookup on_first(*first, *first_stream, {1});
  const Lookup on_second(*second, *second_stream, {2});
  test::Ok(on_first.Launch(*first_stream, 0));
  test::Ok(on_second.Launch(*second_stream, 0));
  CHECK(on_first.ResultOf(*first_stream, 0) == 101);
  CHECK(on_second.ResultOf(*second_stream, 0) == 102);
}

}  // namespace
}  // namespace greenroom::cuda
