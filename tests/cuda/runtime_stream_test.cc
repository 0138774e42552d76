#include <array>
#include <future>

#include "tests/conformance/device_buffer.h"
#include "tests/conformance/lookup.h"
#include "tests/cuda/emulated_gpus.h"

namespace greenroom::cuda {
namespace {

using enum CopyDirection;

TEST_CASE("copies far larger than the pinned cap are queued without waiting") {
  const Bytes size = Bytes::MiB(1) + Bytes(5);
  const Bytes cap = Bytes::KiB(256);
  EmulatedGpus gpus;
  const auto device = gpus.Open({.pinned_limit = cap});
  const DeviceBuffer buffer(*device, size);
  const HostBytes bytes = Pattern(size, 1);
  HostBytes seen(size.count());
  const auto up = test::Ok(device->CreateStream());
  const auto down = test::Ok(device->CreateStream());
  {
    const StreamHold hold(gpus);
    test::Ok(up->Copy(buffer.data(), bytes.data(), size, kHostToDevice));
    test::Ok(down->Wait(test::Ok(up->Record())));
    test::Ok(down->Copy(seen.data(), buffer.data(), size, kDeviceToHost));
  }
  test::Ok(Synchronize(*down));
  CHECK((seen == bytes));
  CHECK(gpus.counters().pageable_copies == 0);
  CHECK(Bytes(gpus.counters().live_pinned_bytes) <= cap);
}

TEST_CASE("a copy fails cleanly while the host has no memory to pin") {
  EmulatedGpus gpus;
  const auto device = gpus.Open();
  const DeviceBuffer buffer(*device, Bytes(8));
  const HostBytes bytes = Pattern(Bytes(8), 1);
  const auto stream = test::Ok(device->CreateStream());
  gpus.FailHostAllocation(1, 1000);
  CHECK(Mentions(stream->Copy(buffer.data(), bytes.data(), Bytes(8), kHostToDevice), "pinned"));
  gpus.FailHostAllocation(0);
  Write(*stream, buffer.data(), bytes);
  CHECK((Read(*stream, buffer.data(), Bytes(8)) == bytes));
}

TEST_CASE("a steady step asks the driver for no memory, and never waits for the whole device") {
  const Bytes size = Bytes::KiB(300);
  EmulatedGpus gpus({.delay_seed = 2});
  const auto device = gpus.Open();
  const HostBytes bytes = Pattern(size, 1);
  const auto stream = test::Ok(device->CreateStream());
  const Lookup lookup(*device, *stream, {1});
  const auto step = [&] {
    const DeviceBuffer buffer(*device, size);
    test::Ok(stream->Copy(buffer.data(), bytes.data(), size, kHostToDevice));
    test::Ok(lookup.Launch(*stream, 0));
    REQUIRE((Read(*stream, buffer.data(), size) == bytes));
  };
  step();
  const EmulatorCounters warm = gpus.counters();
  for (int i = 0; i < 10; ++i) step();
  const EmulatorCounters steady = gpus.counters();
  CHECK(steady.driver_allocations == warm.driver_allocations);
  CHECK(steady.live_handles == warm.live_handles);
  CHECK(steady.device_synchronizations == 0);
  CHECK(steady.stream_synchronizations == 0);
}

TEST_CASE("batches that are all queued before any runs each get their own index error") {
  EmulatedGpus gpus;
  const auto device = gpus.Open();
  auto stream = test::Ok(device->CreateStream());
  const Lookup lookup(*device, *stream, {1, 30, 2, 40});
  std::array<Status, 4> outcomes;
  // The notices stay behind all the kernels, as they would on a busy host.
  std::promise<void> kernels_over;
  stream->WhenComplete([over = kernels_over.get_future().share()](const Status&) { over.wait(); });
  for (size_t slot = 0; slot < outcomes.size(); ++slot) {
    CHECK(lookup.Launch(*stream, slot).ok());
    stream->WhenComplete([&, slot](Status status) { outcomes[slot] = std::move(status); });
  }
  gpus.WaitUntilIdle();
  kernels_over.set_value();
  stream.reset();
  CHECK(outcomes[0].ok());
  CHECK(Mentions(outcomes[1], "index 30 "));
  CHECK(outcomes[2].ok());
  CHECK(Mentions(outcomes[3], "index 40 "));
}

TEST_CASE("one stream's unfinished work does not delay another's notice") {
  EmulatedGpus gpus;
  const auto device = gpus.Open();
  std::promise<void> go;
  const auto slow = test::Ok(device->CreateStream());
  const auto quick = test::Ok(device->CreateStream());
  slow->WhenComplete([gone = go.get_future().share()](const Status&) { gone.wait(); });
  CHECK(Synchronize(*quick).ok());
  go.set_value();
}

TEST_CASE("a refused launch leaves the device usable") {
  EmulatedGpus gpus;
  const auto device = gpus.Open();
  const auto stream = test::Ok(device->CreateStream());
  const Lookup lookup(*device, *stream, {6});
  gpus.FailLaunch(1);
  CHECK(Mentions(lookup.Launch(*stream, 0), "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"));
  test::Ok(lookup.Launch(*stream, 0));
  CHECK(lookup.ResultOf(*stream, 0) == 106);
}

TEST_CASE("a lost context ends every notice, fails every later call and spares the other GPU") {
  EmulatedGpus gpus({.device_count = 2});
  const auto device = gpus.Open();
  const auto spared = gpus.Open({}, 1);
  HostBytes seen(8);
  const DeviceBuffer buffer(*device, Bytes(8));
  std::array<std::promise<Status>, 2> notices;
  const auto stream = test::Ok(device->CreateStream());
  const auto waiter = test::Ok(device->CreateStream());
  const Lookup lookup(*device, *stream, {1});
  std::shared_ptr<Event> event;
  {
    const StreamHold hold(gpus);
    gpus.LoseContextAtKernel(1);
    test::Ok(lookup.Launch(*stream, 0));
    event = test::Ok(stream->Record());
    test::Ok(waiter->Wait(event));
    test::Ok(waiter->Copy(seen.data(), buffer.data(), Bytes(8), kDeviceToHost));
    stream->WhenComplete([&](Status status) { notices[0].set_value(std::move(status)); });
    waiter->WhenComplete([&](Status status) { notices[1].set_value(std::move(status)); });
  }
  const auto lost = [](const Status& status) {
    return status.code() == StatusCode::kFailed && Mentions(status, "cuda:0 is lost") &&
           Mentions(status, "CUDA_ERROR_LAUNCH_FAILED");
  };
  for (auto& notice : notices) CHECK(lost(notice.get_future().get()));
  CHECK(event->IsComplete());
  CHECK(lost(event->Wait()));
  CHECK(lost(Synchronize(*stream)));
  CHECK(lost(lookup.Launch(*stream, 0)));
  CHECK(lost(stream->Record().status()));
  CHECK(lost(stream->Copy(seen.data(), buffer.data(), Bytes(8), kDeviceToHost)));
  CHECK(lost(device->CreateStream().status()));
  CHECK(lost(device->AvailableMemory().status()));
  const Bytes size = Bytes::MiB(8);
  Block block;
  CHECK(lost(device->allocator()->Allocate({&size, 1}, Lifetime::kTransient, {&block, 1})));

  const auto other_stream = test::Ok(spared->CreateStream());
  const Lookup other(*spared, *other_stream, {2});
  test::Ok(other.Launch(*other_stream, 0));
  CHECK(other.ResultOf(*other_stream, 0) == 102);
}

TEST_CASE("work is ordered with the host's streams and events, and the host's context stays") {
  const Bytes size = Bytes::KiB(4);
  EmulatedGpus gpus({.device_count = 2, .delay_seed = 5});
  const Api& api = gpus.api();
  const auto device = gpus.Open();
  const auto other_device = gpus.Open({}, 1);
  const DeviceBuffer buffer(*device, Bytes(4 * size.count()));
  const auto part = [&](size_t i) { return buffer.data() + i * size.count(); };
  const auto stream = test::Ok(device->CreateStream());
  Write(*stream, part(0), Pattern(size, 1));

  CUdevice ordinal = 0;
  CUcontext context = nullptr;
  CUstream theirs = nullptr;
  CUevent event = nullptr;
  REQUIRE(api.cuDeviceGet(&ordinal, 0) == CUDA_SUCCESS);
  REQUIRE(api.cuDevicePrimaryCtxRetain(&context, ordinal) == CUDA_SUCCESS);
  api.cuCtxPushCurrent(context);
  api.cuStreamCreate(&theirs, CU_STREAM_NON_BLOCKING);
  api.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  const auto they_copy = [&](size_t to, size_t from) {
    CHECK(api.cuMemcpyDtoDAsync(reinterpret_cast<CUdeviceptr>(part(to)),
                                reinterpret_cast<CUdeviceptr>(part(from)), size.count(),
                                theirs) == CUDA_SUCCESS);
  };

  they_copy(1, 0);
  test::Ok(stream->WaitForHostStream(theirs));
  test::Ok(stream->Copy(part(2), part(1), size, kDeviceToDevice));
  test::Ok(stream->RecordHostEvent(event));
  test::Ok(Synchronize(*test::Ok(other_device->CreateStream())));
  api.cuStreamWaitEvent(theirs, event, 0);
  they_copy(3, 2);
  api.cuEventRecord(event, theirs);
  test::Ok(stream->WaitForHostEvent(event));
  CHECK((Read(*stream, part(3), size) == Pattern(size, 1)));

  api.cuEventDestroy(event);
  api.cuStreamDestroy(theirs);
  CUcontext current = nullptr;
  api.cuCtxPopCurrent(&current);
  CHECK(current == context);
  api.cuDevicePrimaryCtxRelease(ordinal);
}

}  // namespace
}  // namespace greenroom::cuda
