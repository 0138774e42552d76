// Contexts, streams, events, the race check and capture.
#include <atomic>
#include <thread>

#include "tests/emulated_cuda/test_rig.h"

namespace greenroom::cuda {
namespace {

using Floats = std::vector<float>;

void Increment(void* counter) { ++*static_cast<std::atomic<int>*>(counter); }

CUgraphExec FinishCapture(const TestRig& rig) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  Must(rig.api.cuStreamEndCapture(rig.first, &graph));
  Must(rig.api.cuGraphInstantiateWithFlags(&executable, graph, 0));
  Must(rig.api.cuGraphDestroy(graph));
  return executable;
}

TEST_CASE("the emulator fills the whole table") {
  const EmulatedCuda cuda;
  std::string missing;
#define GR_NOTE_MISSING(name) missing += cuda.api().name == nullptr ? #name " " : "";
  GR_CUDA_DRIVER_FUNCTIONS(GR_NOTE_MISSING)
  GR_CUBLASLT_FUNCTIONS(GR_NOTE_MISSING)
  GR_CUDNN_FUNCTIONS(GR_NOTE_MISSING)
#undef GR_NOTE_MISSING
  INFO(missing);
  CHECK(missing.empty());
  CHECK_THROWS(EmulatedCuda());
}

TEST_CASE("the current context belongs to a thread, and a stream to a context") {
  TestRig rig({.device_count = 2});
  CUresult result = CUDA_SUCCESS;
  std::thread([&] { result = rig.api.cuStreamQuery(rig.first); }).join();
  CHECK(result == CUDA_ERROR_INVALID_CONTEXT);
  CHECK(rig.Reported("no current context"));

  CUcontext other = nullptr;
  Must(rig.api.cuDevicePrimaryCtxRetain(&other, 1));
  Must(rig.api.cuCtxPushCurrent(other));
  CHECK(rig.Launch("TestAdd", rig.first, {}) == CUDA_ERROR_INVALID_HANDLE);
  CHECK(rig.Reported("another context"));
  const float* foreign = rig.Allocate(1);
  Must(rig.api.cuCtxPopCurrent(nullptr));
  rig.Add(rig.first, foreign, rig.Allocate(1), 1);
  CHECK(rig.api.cuStreamSynchronize(rig.first) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(rig.Reported("illegal address"));
}

TEST_CASE("held streams accept work and finish none") {
  TestRig rig;
  float* data = rig.Upload({1, 2});
  CUevent unrecorded = nullptr;
  Must(rig.api.cuEventCreate(&unrecorded, 0));
  rig.cuda.HoldStreams();
  rig.Add(rig.first, data, data, 1);
  rig.Add(rig.second, data + 1, data + 1, 1);
  CUevent done = rig.Record(rig.second);
  CHECK(rig.api.cuEventQuery(unrecorded) == CUDA_SUCCESS);
  CHECK(rig.api.cuEventQuery(done) == CUDA_ERROR_NOT_READY);
  CHECK(rig.api.cuStreamQuery(rig.first) == CUDA_ERROR_NOT_READY);
  CHECK(rig.cuda.counters().kernels_executed == 0);
  CHECK(rig.cuda.counters().kernels_overlapping_kernels == 1);
  rig.cuda.ReleaseStreams();
  Must(rig.api.cuEventSynchronize(done));
  CHECK(rig.Download(data, 2) == Floats{2, 3});
}

TEST_CASE("events order streams at every seed, and the loss of any one wait is caught") {
  constexpr int kSteps = 6;
  for (int seed = 0; seed < 30; ++seed) {
    for (const bool broken : {false, true}) {
      TestRig rig({.delay_seed = static_cast<std::uint64_t>(seed)});
      float* data = rig.Upload(Floats(100, 0));
      if (broken) rig.cuda.IgnoreEventWait(1 + seed % kSteps);
      const CUstream streams[] = {rig.first, rig.second};
      rig.Add(rig.first, data, data, 100);
      CUevent event = rig.Record(rig.first);
      for (int step = 1; step <= kSteps; ++step) {
        Must(rig.api.cuStreamWaitEvent(streams[step % 2], event, 0));
        rig.Add(streams[step % 2], data, data, 100);
        Must(rig.api.cuEventRecord(event, streams[step % 2]));
      }
      rig.cuda.WaitUntilIdle();
      if (broken) {
        CHECK(rig.Reported("race"));
      } else {
        CHECK(rig.Download(data, 100) == Floats(100, kSteps + 1));
      }
    }
  }
}

TEST_CASE("work that has finished is ordered only once the host has been told") {
  TestRig rig;
  float* data = rig.Upload({0, 0});
  rig.Add(rig.first, data, data + 1, 1);
  CUevent event = rig.Record(rig.first);
  rig.cuda.WaitUntilIdle();
  bool told = true;
  std::atomic<int> calls = 0;
  SECTION("by a query") { Must(rig.api.cuEventQuery(event)); }
  SECTION("by a host function") { Must(rig.api.cuLaunchHostFunc(rig.first, Increment, &calls)); }
  SECTION("a wait before the record binds to nothing") {
    Must(rig.api.cuEventCreate(&event, 0));
    Must(rig.api.cuStreamWaitEvent(rig.second, event, 0));
    Must(rig.api.cuEventRecord(event, rig.first));
    told = false;
  }
  rig.cuda.WaitUntilIdle();
  rig.Add(rig.second, data, data, 1);  // It overwrites what the first one read.
  rig.cuda.WaitUntilIdle();
  CHECK(rig.Reported("race") == !told);
}

TEST_CASE("interleaved elements and shared reads are no race") {
  TestRig rig;
  const float* in = rig.Upload(Floats(4000, 1));
  float* out = rig.Allocate(4000);
  rig.Add(rig.first, in, out, 2000, 2);
  rig.Add(rig.second, in, out + 1, 2000, 2);
  Must(rig.api.cuStreamSynchronize(rig.second));
  CHECK(rig.Download(out, 4000) == Floats(4000, 2));
  CHECK(rig.cuda.violations().empty());
}

TEST_CASE("the default stream is ordered with blocking streams alone") {
  TestRig rig;
  float* data = rig.Upload({0});
  CUstream blocking = nullptr;
  Must(rig.api.cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  for (CUstream stream : {blocking, CUstream{}, blocking}) rig.Add(stream, data, data, 1);
  rig.cuda.WaitUntilIdle();
  CHECK(rig.cuda.violations().empty());
  rig.Add(rig.first, data, data, 1);
  rig.cuda.WaitUntilIdle();
  CHECK(rig.Reported("race"));
}

TEST_CASE("a host function may not call CUDA") {
  TestRig rig;
  const auto call_cuda = [](void* data) {
    const auto& self = *static_cast<TestRig*>(data);
    self.api.cuCtxPushCurrent(self.context);
  };
  Must(rig.api.cuLaunchHostFunc(rig.first, call_cuda, &rig));
  Must(rig.api.cuStreamSynchronize(rig.first));
  CHECK(rig.Reported("host function"));
}

TEST_CASE("a failed launch passes, and a lost context stays lost until it is released") {
  TestRig rig;
  float* data = rig.Upload({0});
  rig.cuda.FailLaunch(1);
  CHECK(rig.Launch("TestAdd", rig.first, {}) == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  std::atomic<int> calls = 0;
  rig.cuda.HoldStreams();
  rig.cuda.LoseContextAtKernel(2);
  for (int i = 0; i < 3; ++i) {
    rig.Add(rig.first, data, data, 1);
    Must(rig.api.cuLaunchHostFunc(rig.first, Increment, &calls));
  }
  CUevent event = rig.Record(rig.first);
  rig.cuda.ReleaseStreams();
  CHECK(rig.api.cuEventSynchronize(event) == CUDA_ERROR_LAUNCH_FAILED);
  CHECK(rig.api.cuStreamQuery(rig.second) == CUDA_ERROR_LAUNCH_FAILED);
  CHECK(rig.api.cuMemFree(AddressOf(data)) == CUDA_ERROR_LAUNCH_FAILED);
  CHECK(calls == 1);
  Must(rig.api.cuDevicePrimaryCtxRelease(0));
  Must(rig.api.cuDevicePrimaryCtxRetain(&rig.context, 0));
  CHECK(rig.api.cuStreamCreate(&rig.first, 0) == CUDA_SUCCESS);
}

TEST_CASE("a capture runs nothing, and each replay repeats its arguments") {
  TestRig rig;
  float* data = rig.Upload({0, 10});
  Must(rig.api.cuStreamBeginCapture(rig.first, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  rig.Add(rig.first, data, data, 2);
  Must(rig.api.cuStreamWaitEvent(rig.second, rig.Record(rig.first), 0));
  rig.Add(rig.first, data, data, 1);
  bool racy = false;
  SECTION("with independent branches") { rig.Add(rig.second, data + 1, data + 1, 1); }
  SECTION("with branches that race") {
    rig.Add(rig.second, data, data, 1);
    racy = true;
  }
  Must(rig.api.cuStreamWaitEvent(rig.first, rig.Record(rig.second), 0));
  CUgraphExec graph = FinishCapture(rig);
  CHECK(rig.Download(data, 2) == Floats{0, 10});

  // Launches of one graph are ordered, whatever their streams.
  Must(rig.api.cuGraphLaunch(graph, rig.second));
  Must(rig.api.cuGraphLaunch(graph, rig.first));
  Must(rig.api.cuGraphExecDestroy(graph));
  CHECK(rig.Download(data, 2) == (racy ? Floats{6, 12} : Floats{4, 14}));
  CHECK(rig.Reported("race") == racy);
  CHECK(rig.cuda.counters().kernel_launches == 3);
  CHECK(rig.cuda.counters().kernels_executed == 6);
}

TEST_CASE("an illegal call spoils a capture") {
  TestRig rig;
  CUevent outside = rig.Record(rig.second);
  CUdeviceptr address = 0;
  CUgraph graph = nullptr;
  CUresult ending = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  Must(rig.api.cuStreamBeginCapture(rig.first, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  SECTION("allocation") {
    CHECK(rig.api.cuMemAlloc(&address, 4) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  SECTION("synchronisation") {
    CHECK(rig.api.cuStreamSynchronize(rig.first) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  SECTION("querying a captured event") {
    CHECK(rig.api.cuEventQuery(rig.Record(rig.first)) == CUDA_ERROR_CAPTURED_EVENT);
  }
  SECTION("waiting for the outside") {
    CHECK(rig.api.cuStreamWaitEvent(rig.first, outside, 0) == CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  SECTION("a branch that is not joined") {
    Must(rig.api.cuStreamWaitEvent(rig.second, rig.Record(rig.first), 0));
    rig.Add(rig.second, nullptr, nullptr, 0);
    ending = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  }
  CHECK(rig.api.cuStreamEndCapture(rig.first, &graph) == ending);
  CHECK(graph == nullptr);
  CHECK(rig.Reported("capture"));
  CHECK(rig.api.cuStreamSynchronize(rig.first) == CUDA_SUCCESS);
}

TEST_CASE("another thread may allocate beside a thread-local capture, but may not end it") {
  for (const auto mode : {CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_GLOBAL}) {
    TestRig rig;
    Must(rig.api.cuStreamBeginCapture(rig.first, mode));
    CUresult allocation = CUDA_SUCCESS;
    CUresult ending = CUDA_SUCCESS;
    std::thread([&] {
      CUdeviceptr address = 0;
      CUgraph graph = nullptr;
      rig.api.cuCtxPushCurrent(rig.context);
      allocation = rig.api.cuMemAlloc(&address, 4);
      ending = rig.api.cuStreamEndCapture(rig.first, &graph);
    }).join();
    CHECK((allocation == CUDA_SUCCESS) == (mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CHECK(ending == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    CHECK(rig.Reported("capture"));
  }
}

}  // namespace
}  // namespace greenroom::cuda
