// The CUDA back end beside a host that uses the GPU too, and over libraries that refuse.

#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <future>
#include <thread>

#include "tests/cuda/emulated_engine.h"
#include "tests/support/deep_trainer.h"
#include "tests/support/graphs.h"

namespace greenroom::test {
namespace {

using cuda::EmulatedGpus;
using cuda::StreamHold;

void Call(CUresult result) { REQUIRE(result == CUDA_SUCCESS); }

// What a framework has: the primary context, a stream, and four floats on each side.
struct Host {
  static constexpr size_t kSize = 4 * sizeof(float);

  explicit Host(const cuda::Api& api) : cu(api) {
    Call(cu.cuInit(0));
    Call(cu.cuDevicePrimaryCtxRetain(&context, 0));
    Call(cu.cuCtxPushCurrent(context));
    Call(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    Call(cu.cuMemAlloc(&memory, 3 * kSize));
    Call(cu.cuMemHostAlloc(&pinned, kSize, 0));
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() {
    cu.cuMemFreeHost(pinned);
    cu.cuMemFree(memory);
    cu.cuStreamDestroy(stream);
    cu.cuCtxPopCurrent(&context);
    cu.cuDevicePrimaryCtxRelease(0);
  }

  void* Slot(size_t index) const { return std::bit_cast<void*>(memory + index * kSize); }
  Tensor Upload(const std::vector<float>& values, CUstream on) const {
    std::ranges::copy(values, static_cast<float*>(pinned));
    Call(cu.cuMemcpyHtoDAsync(memory, pinned, kSize, on));
    return {DType::kFloat32, Layout::Dense({4}), {static_cast<std::byte*>(Slot(0)), [](void*) {}}};
  }
  Numbers Download(size_t slot) const {
    Call(cu.cuMemcpyDtoHAsync(pinned, memory + slot * kSize, kSize, stream));
    Call(cu.cuStreamSynchronize(stream));
    return {static_cast<float*>(pinned), static_cast<float*>(pinned) + 4};
  }

  const cuda::Api& cu;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
  void* pinned = nullptr;
};

// An engine whose calls go through `api`, which must outlive it.
Engine EngineOver(const cuda::Api& api, const EngineOptions& options = {.threads = 2}) {
  Engine engine = Ok(Engine::Create(options));
  Ok(engine.registry().RegisterBackend("cuda", cuda::MakeBackend(api)));
  return engine;
}

TEST_CASE("outputs that the host computes, or that are constants, reach the caller's GPU memory") {
  const EmulatedGpus gpus({.delay_seed = 3});
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {4});
  const auto cast = [&](GraphBuilder::Ref from, DType to) {
    return g.Op("Cast", {from}, {{"to", static_cast<std::int64_t>(to)}});
  };
  g.Output("rounded", cast(cast(x, DType::kFloat8E5M2), DType::kFloat32));
  g.Output("constant", g.Constant(Filled({4}, 7)));
  Session session =
      Ok(EmulatedEngine(gpus).Compile(Ok(g.Build()), {.device = "cuda", .device_interop = true}));
  const Host host(gpus.api());
  Ok(session.Run({host.Upload({4.1F, 3, 2, 1}, host.stream)},
                 {.interop = {.stream = host.stream,
                              .inputs_on_device = true,
                              .outputs = {host.Slot(1), host.Slot(2)}}}));
  CHECK(host.Download(1) == Numbers{4, 3, 2, 1});
  CHECK(host.Download(2) == Numbers(4, 7));
}

TEST_CASE("a run neither fails in the host's capture nor ends it") {
  const EmulatedGpus gpus;
  Session session = Ok(EmulatedEngine(gpus).Compile(Chain(2, 4), {.device = "cuda"}));
  const Host host(gpus.api());
  Call(host.cu.cuStreamBeginCapture(host.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  const auto outputs = session.Run({Filled({4}, 1)}, {.steps = 3});
  CUgraph graph = nullptr;
  Call(host.cu.cuStreamEndCapture(host.stream, &graph));
  Call(host.cu.cuGraphDestroy(graph));
  CHECK(AllAre(Ok(outputs), 3));
}

TEST_CASE("by default nothing is captured, so the host may synchronise the device at any time") {
  const EmulatedGpus gpus;
  Session session =
      Ok(EmulatedEngine(gpus).Compile(Chain(10, 4), {.device = "cuda", .fusion = false}));
  const Host host(gpus.api());
  const RunHandle run = session.RunAsync({Filled({4}, 1)}, {.steps = 20});
  while (!run.done()) Call(host.cu.cuCtxSynchronize());
  CHECK(AllAre(Ok(run.Wait()), 11));
  CHECK(gpus.counters().captures == 0);
}

TEST_CASE("memory that was lent to the host goes back only after the host's work on it") {
  EmulatedGpus gpus;
  const Engine engine = EmulatedEngine(gpus);
  const Host host(gpus.api());
  Tensor view = Ok(Ok(engine.Compile(Accumulator(), {.device = "cuda"})).ViewVariable("total"));
  std::optional<StreamHold> hold(gpus);
  Call(host.cu.cuMemcpyDtoHAsync(host.pinned, std::bit_cast<CUdeviceptr>(view.data()), 4,
                                 host.stream));
  const std::int64_t waits = gpus.counters().device_synchronizations;
  const auto freed = std::async(std::launch::async, [&] { view = Tensor(); });
  while (gpus.counters().device_synchronizations == waits &&
         freed.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
  }
  CHECK(gpus.counters().device_synchronizations > waits);
  hold.reset();
  freed.wait();
}

TEST_CASE("a run follows the caller's per-thread default stream, on whichever thread it starts") {
  EmulatedGpus gpus;
  Session session = Ok(EmulatedEngine(gpus).Compile(Chain(2, 4), {.device = "cuda"}));
  const Host host(gpus.api());
  std::optional<StreamHold> hold(gpus);
  const std::int64_t copies = gpus.counters().copies;
  const RunHandle run =
      session.RunAsync({host.Upload({1, 1, 1, 1}, CU_STREAM_PER_THREAD)},
                       {.interop = {.stream = CU_STREAM_PER_THREAD, .inputs_on_device = true}});
  while (gpus.counters().copies < copies + 2) std::this_thread::yield();
  hold.reset();
  CHECK(AllAre(Ok(run.Wait()), 3));
}

TEST_CASE("a bad index or a divisor of zero on the GPU changes no variable") {
  const EmulatedGpus gpus({.delay_seed = GENERATE(0U, 7U)});
  Session session = Ok(EmulatedEngine(gpus).Compile(
      ThreeCounters(), {.device = "cuda", .cuda_graphs = GENERATE(false, true)}));
  for (const double done : {1, 2, 3}) {
    Ok(session.Run({Integer(2), Integer(1)}));
    Fails(session.Run({Integer(3), Integer(1)}), StatusCode::kFailed, {"index 3"});
    Fails(session.Run({Integer(2), Integer(0)}), StatusCode::kFailed, {"division by zero"});
    CHECK(Counts(session) == Numbers(3, done));
  }
}

// A convolution and a product of values that TF32 would round, each with a bias.
Model Products() {
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {1, 8, 6, 16});
  const auto bias = g.Constant(DeepTrainer::Noise({16}, 1));
  g.Output("conv", g.Op("Conv", {x, g.Constant(DeepTrainer::Noise({16, 8, 3, 3}, 2)), bias}));
  g.Output("product",
           g.Op("Add", {g.Op("MatMul", {x, g.Constant(DeepTrainer::Noise({16, 16}, 3))}), bias}));
  return Ok(g.Build());
}

// The largest distance of each from the CPU's.
Numbers Errors(const Engine& engine) {
  const Tensor x = DeepTrainer::Noise({1, 8, 6, 16}, 4);
  const auto expected = Ok(Ok(engine.Compile(Products())).Run({x}));
  const auto actual = Ok(Ok(engine.Compile(Products(), {.device = "cuda"})).Run({x}));
  Numbers errors(2);
  for (size_t i = 0; i < 2; ++i) {
    const Numbers ours = actual[i].ToDoubles();
    const Numbers theirs = expected[i].ToDoubles();
    for (size_t j = 0; j < ours.size(); ++j)
      errors[i] = std::max(errors[i], std::abs(ours[j] - theirs[j]));
  }
  return errors;
}

constexpr double kRounding = 2e-6;

TEST_CASE("convolutions have their own switch for TF32") {
  const EmulatedGpus gpus;
  const bool convolutions = GENERATE(false, true);
  const Numbers errors = Errors(
      EmulatedEngine(gpus, {.allow_tf32 = !convolutions, .allow_tf32_convolutions = convolutions}));
  CHECK((errors[0] > kRounding) == convolutions);
  CHECK((errors[1] > kRounding) == !convolutions);
}

TEST_CASE("our own kernels take over when a library declines, early or at the launch") {
  const EmulatedGpus gpus;
  cuda::Api api = gpus.api();
  if (GENERATE(false, true)) {
    api.cublasLtMatmul = [](auto...) { return CUBLAS_STATUS_NOT_SUPPORTED; };
    api.cudnnBackendExecute = [](auto...) { return CUDNN_STATUS_NOT_SUPPORTED_SHAPE; };
  } else {
    api.cublasLtMatmulAlgoGetHeuristic = [](auto...) { return CUBLAS_STATUS_INVALID_VALUE; };
    api.cudnnBackendGetAttribute = [](auto...) { return CUDNN_STATUS_NOT_SUPPORTED; };
  }
  for (const double error : Errors(EngineOver(api))) CHECK(error < kRounding);
}

TEST_CASE("a cuDNN that lacks a part is reported, not passed over") {
  const EmulatedGpus gpus;
  cuda::Api api = gpus.api();
  api.cudnnBackendGetAttribute = [](auto...) {
    return CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
  };
  Fails(EngineOver(api).Compile(Products(), {.device = "cuda"}), StatusCode::kUnavailable,
        {"cuDNN is incomplete"});
}

}  // namespace
}  // namespace greenroom::test
