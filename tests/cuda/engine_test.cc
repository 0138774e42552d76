// The actors on the emulated runtime: streams, replay, prefetching, failures and the host's
// handles.

#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "tests/cuda/emulated_engine.h"
#include "tests/support/graphs.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

using cuda::EmulatedCuda;
using cuda::EmulatedGpus;
using cuda::EmulatorCounters;
using cuda::Mentions;
using cuda::StreamHold;

const CompileOptions kUnfused = {.device = "cuda", .fusion = false, .cuda_graphs = true};

// A GPU needs longer ones than the CPU before they are worth a stream.
Model LongBranches() { return Branches(60); }

// Waits for work that the actors are bound to queue, without running any on the device.
void AwaitCopies(const EmulatedCuda& gpus, std::int64_t count) {
  while (gpus.counters().copies < count) std::this_thread::yield();
}

TEST_CASE("a steady step replays its segments, with no allocation and no synchronisation") {
  const EmulatedGpus gpus({.virtual_memory = GENERATE(true, false)});
  Session session = Ok(EmulatedEngine(gpus).Compile(Chain(10, 64), kUnfused));
  Ok(session.Run({Filled({64}, 1)}, {.steps = 4}));
  const EmulatorCounters warm = gpus.counters();
  CHECK(warm.captures == 1);
  for (const float x : {2.0F, 3.0F, 4.0F})
    CHECK(AllAre(Ok(session.Run({Filled({64}, x)})), 11 * x));
  const EmulatorCounters now = gpus.counters();
  CHECK(now.graph_launches == warm.graph_launches + 3);
  CHECK(now.kernel_launches == warm.kernel_launches);
  CHECK(now.captures == warm.captures);
  CHECK(now.event_waits ==
        warm.event_waits + std::int64_t{3} * 2);  // Upload to kernels to download.
  CHECK(now.driver_allocations == warm.driver_allocations);
  CHECK(now.mappings == warm.mappings);
  CHECK(now.device_synchronizations == warm.device_synchronizations);
  CHECK(now.stream_synchronizations == warm.stream_synchronizations);
  CHECK(now.pageable_copies == 0);
}

TEST_CASE("a custom kernel queues its work on the step's stream, in every step") {
  const EmulatedGpus gpus({.delay_seed = 5});
  constexpr size_t kHalf = 32 * sizeof(float);
  // It swaps the halves of its input, by way of the workspace.
  const auto launch = [&](const CustomLaunch& on) -> Status {
    const auto copy = [&](void* to, size_t to_offset, void* from, size_t from_offset) {
      return gpus.api().cuMemcpyDtoDAsync(std::bit_cast<CUdeviceptr>(to) + to_offset,
                                          std::bit_cast<CUdeviceptr>(from) + from_offset, kHalf,
                                          static_cast<CUstream>(on.stream)) == CUDA_SUCCESS;
    };
    const bool queued = on.stream != nullptr && copy(on.workspace, 0, on.inputs[0], 0) &&
                        copy(on.outputs[0], 0, on.inputs[0], kHalf) &&
                        copy(on.outputs[0], kHalf, on.workspace, 0);
    return queued ? Status() : Status(StatusCode::kFailed, "a copy was refused");
  };
  const CustomOp swap{.name = "SwapHalves",
                      .backend = "cuda",
                      .prepare = [&](const std::vector<TensorType>& inputs, const Attributes&) {
                        return CustomKernel{inputs, Bytes(kHalf), launch};
                      }};
  GraphBuilder graph;
  const GraphBuilder::Ref x = graph.Input("x", DType::kFloat32, {64});
  graph.Output("y", graph.Op("Add", {graph.Custom(swap, {graph.Op("Neg", {x})})[0], x}));
  Session session = Ok(EmulatedEngine(gpus).Compile(Ok(graph.Build()), {.device = "cuda"}));
  for (const float first : {1.0F, 2.0F, 3.0F, 4.0F}) {
    std::vector<float> values(64, 10);
    std::fill_n(values.begin(), 32, first);
    Numbers expected(64, 10 - first);
    std::fill_n(expected.begin(), 32, first - 10);
    CHECK(Ok(session.Run({Floats({64}, values)}))[0].ToDoubles() == expected);
  }
}

TEST_CASE(
    "branches overlap on streams, and one thread queues a whole step while the device stands "
    "still") {
  EmulatedGpus gpus;
  const Engine engine = EmulatedEngine(gpus, {.threads = 1});
  Session session = Ok(engine.Compile(LongBranches(), kUnfused));
  Session on_host = Ok(engine.Compile(Chain(1, 1)));
  const std::int64_t copies = gpus.counters().copies;
  std::optional<StreamHold> hold(gpus);
  const RunHandle run = session.RunAsync({Filled({kBranchElements}, 1)});
  AwaitCopies(gpus, copies + 2);
  CHECK(gpus.counters().kernels_overlapping_kernels > 0);
  const RunHandle other = on_host.RunAsync({Filled({1}, 1)});
  while (!other.done()) std::this_thread::yield();  // So the one worker is not blocked.
  CHECK_FALSE(run.done());
  hold.reset();
  CHECK(AllAre(Ok(run.Wait()), 186));
}

TEST_CASE("each event wait is needed: removing any one is caught") {
  for (int nth = 1, waits = 1; nth <= waits; ++nth) {
    CAPTURE(nth);
    EmulatedCuda gpus;
    Session session = Ok(EmulatedEngine(gpus).Compile(LongBranches(), kUnfused));
    const EmulatorCounters before = gpus.counters();
    gpus.IgnoreEventWait(nth);
    std::optional<StreamHold> hold(gpus);
    const RunHandle run = session.RunAsync({Filled({kBranchElements}, 1)});
    AwaitCopies(gpus, before.copies + 2);
    waits = static_cast<int>(gpus.counters().event_waits - before.event_waits);
    hold.reset();
    Ok(run.Wait());
    CHECK(waits >= 6);
    CHECK_FALSE(gpus.violations().empty());
  }
}

TEST_CASE("the next batch uploads during a step") {
  EmulatedGpus gpus({.delay_seed = 5});
  Session session = Ok(EmulatedEngine(gpus).Compile(Accumulator(), kUnfused));
  const auto queue = std::make_shared<InputQueue>(20);
  for (int i = 1; i <= 20; ++i) Ok(queue->Push({Filled({1}, static_cast<float>(i))}));
  queue->Close();
  const std::int64_t copies = gpus.counters().copies;
  std::optional<StreamHold> hold(gpus);
  const RunHandle run = session.RunOnQueue(queue);
  AwaitCopies(gpus, copies + 3);  // Two batches up, and the first output down.
  CHECK(queue->size() == 18);
  CHECK(gpus.counters().copies_overlapping_kernels > 0);
  hold.reset();
  CHECK(AllAre(Ok(run.Wait()), 210));
}

TEST_CASE("a run follows the host's stream or event, and gives it a completion event") {
  EmulatedGpus gpus({.delay_seed = 3});
  Session session = Ok(EmulatedEngine(gpus).Compile(Chain(2, 4), kUnfused));
  const cuda::Api& cu = gpus.api();
  const auto call = [](CUresult result) { REQUIRE(result == CUDA_SUCCESS); };
  constexpr size_t kSize = 4 * sizeof(float);
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUevent ready = nullptr;
  CUevent completion = nullptr;
  CUdeviceptr memory = 0;
  void* pinned = nullptr;
  call(cu.cuDevicePrimaryCtxRetain(&context, 0));
  call(cu.cuCtxPushCurrent(context));
  call(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  for (CUevent* event : {&ready, &completion})
    call(cu.cuEventCreate(event, CU_EVENT_DISABLE_TIMING));
  call(cu.cuMemAlloc(&memory, 2 * kSize));
  call(cu.cuMemHostAlloc(&pinned, kSize, 0));
  auto* const values = static_cast<float*>(pinned);
  auto* const on_device = std::bit_cast<std::byte*>(memory);
  const Tensor input(DType::kFloat32, Layout::Dense({4}), {on_device, [](void*) {}});

  // The device stands still until the host has queued its own work on both sides of the run.
  for (const bool by_stream : {true, false}) {
    std::fill_n(values, 4, by_stream ? 1.0F : 2.0F);
    std::optional<StreamHold> hold(gpus);
    call(cu.cuMemcpyHtoDAsync(memory, pinned, kSize, stream));
    call(cu.cuEventRecord(ready, stream));
    DeviceInterop interop{
        .inputs_on_device = true, .outputs = {on_device + kSize}, .completion_event = completion};
    if (by_stream) interop.stream = stream;
    if (!by_stream) interop.ready_event = ready;
    const RunHandle run = session.RunAsync({input}, {.interop = interop});
    Ok(run.WaitUntilQueued());
    CHECK_FALSE(run.done());
    call(cu.cuStreamWaitEvent(stream, completion, 0));
    call(cu.cuMemcpyDtoHAsync(pinned, memory + kSize, kSize, stream));
    hold.reset();
    call(cu.cuStreamSynchronize(stream));
    CHECK(std::vector(values, values + 4) == std::vector(4, by_stream ? 3.0F : 6.0F));
    CHECK(Ok(run.Wait()).empty());
  }
  Fails(session.Run({input}, {.steps = 2, .interop = {.inputs_on_device = true}}),
        StatusCode::kInvalidArgument, {"one step"});
  Fails(Ok(Ok(Engine::Create()).Compile(Chain(2, 4)))
            .Run({input}, {.interop = {.inputs_on_device = true}}),
        StatusCode::kInvalidArgument, {"runs on the host"});

  call(cu.cuMemFreeHost(pinned));
  call(cu.cuMemFree(memory));
  for (CUevent event : {ready, completion}) call(cu.cuEventDestroy(event));
  call(cu.cuStreamDestroy(stream));
  call(cu.cuCtxPopCurrent(&context));
  call(cu.cuDevicePrimaryCtxRelease(0));
}

TEST_CASE("a convolution and attention with open sizes compile once, and match the CPU") {
  constexpr std::int64_t kOpen = InputSpec::kUnknown;
  const auto varied = [](const Dims& dims) {
    std::vector<float> values(ElementCount(dims));
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 7 % 11) / 20;
    return Floats(dims, values);
  };
  GraphBuilder g;
  const auto image = g.Input("x", DType::kFloat32, {kOpen, 3, kOpen, kOpen});
  const auto features =
      g.Op("Conv", {image, g.Constant(varied({8, 3, 3, 3}))}, {{"pads", Dims(4, 1)}});
  const auto pooled =
      g.Op("AveragePool", {g.Op("Tanh", {features})}, {{"kernel_shape", Dims(2, 2)}});
  const auto keys = g.Op("Reshape", {pooled, g.Constant(Tensor::From({3}, Dims{0, 8, -1}))});
  const auto tokens = g.Op("Transpose", {keys}, {{"perm", Dims{0, 2, 1}}});
  g.Output("y", g.Op("MatMul", {g.Op("Softmax", {g.Op("MatMul", {tokens, keys})}), tokens}));
  const Model model = Ok(g.Build());
  EmulatedGpus gpus;
  const Engine engine = EmulatedEngine(gpus);
  Session host = Ok(engine.Compile(model, {.dynamic_shapes = true}));
  for (const bool captures : {false, true}) {
    Session session = Ok(
        engine.Compile(model, {.device = "cuda", .dynamic_shapes = true, .cuda_graphs = captures}));
    for (const Dims& dims : {Dims{2, 3, 5, 4}, {1, 3, 2, 2}, {3, 3, 4, 9}, {2, 3, 5, 4}}) {
      const Numbers expected = Ok(host.Run({varied(dims)}))[0].ToDoubles();
      for (int run = 0; run < 3; ++run) {
        CHECK(std::ranges::equal(Ok(session.Run({varied(dims)}))[0].ToDoubles(), expected,
                                 [](double a, double b) { return std::abs(a - b) < 1e-4; }));
      }
    }
    CHECK(session.stats().compilations == 1);
  }
}

TEST_CASE("inputs on the device may come beside one on the host that decides shapes") {
  EmulatedGpus gpus;
  GraphBuilder g;
  const auto x = g.Input("x", DType::kFloat32, {6});
  g.Output("y", g.Op("Reshape", {g.Op("Add", {x, x}), g.Input("shape", DType::kInt64, {2})}));
  Session session =
      Ok(EmulatedEngine(gpus).Compile(Ok(g.Build()), {.device = "cuda", .dynamic_shapes = true}));
  CHECK_FALSE(session.decides_shapes(0));
  CHECK(session.decides_shapes(1));

  const cuda::Api& cu = gpus.api();
  const auto call = [](CUresult result) { REQUIRE(result == CUDA_SUCCESS); };
  constexpr size_t kSize = 6 * sizeof(float);
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
  void* pinned = nullptr;
  call(cu.cuDevicePrimaryCtxRetain(&context, 0));
  call(cu.cuCtxPushCurrent(context));
  call(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  call(cu.cuMemAlloc(&memory, kSize));
  call(cu.cuMemHostAlloc(&pinned, kSize, 0));
  std::fill_n(static_cast<float*>(pinned), 6, 4.0F);
  call(cu.cuMemcpyHtoDAsync(memory, pinned, kSize, stream));
  const Tensor input(DType::kFloat32, Layout::Dense({6}),
                     {std::bit_cast<std::byte*>(memory), [](void*) {}});

  for (const Dims& dims : {Dims{2, 3}, Dims{6, 1}, Dims{2, 3}}) {
    // A view with gaps, which only the host could gather.
    const Tensor shape =
        Ok(Tensor::From<std::int64_t>({3}, {dims[0], 0, dims[1]})).View({{2}, {2}});
    const std::vector<Tensor> outputs =
        Ok(session.Run({input, shape}, {.interop = {.stream = stream, .inputs_on_device = true}}));
    CHECK(outputs[0].dims() == dims);
    CHECK(AllAre(outputs, 8));
  }

  call(cu.cuStreamSynchronize(stream));
  call(cu.cuMemFreeHost(pinned));
  call(cu.cuMemFree(memory));
  call(cu.cuStreamDestroy(stream));
  call(cu.cuCtxPopCurrent(&context));
  call(cu.cuDevicePrimaryCtxRelease(0));
}

TEST_CASE("out of memory ends the run with a report, and the next run works") {
  EmulatedGpus gpus({.virtual_memory = GENERATE(true, false)});
  Session session = Ok(EmulatedEngine(gpus).Compile(Chain(3, 64), kUnfused));
  gpus.FailAllocation(1, 1000);
  Fails(session.Run({Filled({64}, 1)}), StatusCode::kOutOfMemory, {"cuda:0 has no more to give"});
  gpus.FailAllocation(0);
  CHECK(AllAre(Ok(session.Run({Filled({64}, 1)})), 4));
}

TEST_CASE("a graph that is larger than the device is refused at compile time") {
  const EmulatedGpus gpus({.memory_capacity = 64 << 20});
  Fails(EmulatedEngine(gpus).Compile(Chain(3, 1 << 24), kUnfused), StatusCode::kOutOfMemory,
        {"available on cuda:0"});
}

TEST_CASE("a failed launch names its node, plain or replayed, and the next run works") {
  EmulatedGpus gpus;
  const Engine engine = EmulatedEngine(gpus);
  Session session = Ok(engine.Compile(Chain(3, 64), kUnfused));
  const Tensor input = Filled({64}, 1);
  gpus.FailLaunch(2);
  Fails(session.Run({input}), StatusCode::kFailed, {"\"add1\"", "LAUNCH_OUT_OF_RESOURCES"});
  CHECK(AllAre(Ok(session.Run({input}, {.steps = 3})), 4));
  gpus.FailLaunch(1);
  Fails(session.Run({input}), StatusCode::kFailed, {"\"add0\"", "cuGraphLaunch"});
  CHECK(StatsOf(engine, "cuda").in_use.empty());
  CHECK(AllAre(Ok(session.Run({input})), 4));
}

TEST_CASE("an index out of range is reported, also from a replay") {
  const EmulatedGpus gpus;
  GraphBuilder g;
  const auto found =
      g.Op("Gather", {g.Constant(Floats({3}, {5, 6, 7})), g.Input("i", DType::kInt64, {1})}, {},
           "lookup");
  g.Output("y", g.Op("Neg", {found}));
  Session session = Ok(EmulatedEngine(gpus).Compile(Ok(g.Build()), kUnfused));
  for (int round = 0; round < 2; ++round) {
    Fails(session.Run({Ok(Tensor::From({1}, Dims{3}))}), StatusCode::kFailed,
          {"\"lookup\"", "index 3", "size 3"});
    CHECK(AllAre(Ok(session.Run({Ok(Tensor::From({1}, Dims{-1}))})), -7));
  }
}

TEST_CASE(
    "a context that is lost at any kernel ends the run, and a release brings the device back") {
  const int nth = GENERATE(1, 90, 185, 200, 400);
  EmulatedGpus gpus({.delay_seed = static_cast<std::uint64_t>(nth)});
  const Engine engine = EmulatedEngine(gpus);
  const Tensor input = Filled({kBranchElements}, 1);
  {
    Session session = Ok(engine.Compile(LongBranches(), kUnfused));
    gpus.LoseContextAtKernel(nth);
    Fails(session.Run({input}, {.steps = 3}), StatusCode::kFailed, {"cuda:0 is lost"});
    Fails(session.Run({input}), StatusCode::kFailed, {"cuda:0 is lost"});
    CHECK(StatsOf(engine, "cuda").in_use == StatsOf(engine, "cuda").persistent);
  }
  Ok(engine.ReleaseDevice("cuda"));
  CHECK(AllAre(Ok(Ok(engine.Compile(LongBranches(), kUnfused)).Run({input})), 186));
}

TEST_CASE("sessions on two devices run at once, from several threads") {
  const EmulatedGpus gpus({.device_count = 2, .delay_seed = 9});
  const Engine engine = EmulatedEngine(gpus);
  std::vector<Session> sessions;
  for (const char* device : {"cuda:0", "cuda:1"})
    sessions.push_back(Ok(engine.Compile(Chain(3, 8), {.device = device, .fusion = false})));
  std::vector<RunHandle> runs;
  for (int i = 0; i < 12; ++i)
    runs.push_back(sessions[i % 2].RunAsync({Filled({8}, static_cast<float>(i))}, {.steps = 4}));
  for (int i = 0; i < 12; ++i) CHECK(AllAre(Ok(runs[i].Wait()), 4 * i));
}

TEST_CASE("single ops stay on the device, wait for nothing, and report a bad index at the read") {
  EmulatedGpus gpus;
  const Engine engine = EmulatedEngine(gpus);
  const OpTensor x = Ok(engine.RunOp("Identity", {Filled({64}, 1)}, {}, {.device = "cuda"}))[0];
  OpTensor y = Ok(engine.RunOp("Add", {x, x}, {}, {.wait = true}))[0];
  const EmulatorCounters warm = gpus.counters();
  {
    const StreamHold hold(gpus);
    for (int i = 0; i < 10; ++i) y = Ok(engine.RunOp("Add", {y, x}))[0];
    CHECK(engine.op_stats().queued == 10);
  }
  const OpTensor lent(Ok(y.View()), "cuda");
  CHECK(gpus.counters().copies == warm.copies);
  CHECK(gpus.counters().kernel_launches == warm.kernel_launches + 10);
  CHECK(AllAre({Ok(Ok(engine.RunOp("Neg", {lent}))[0].Read())}, -12));

  const Tensor outside = Ok(Tensor::From({1}, Dims{64}));
  const OpTensor spoilt = Ok(engine.RunOp("Neg", Ok(engine.RunOp("Gather", {y, outside}))))[0];
  CHECK(Mentions(spoilt.Read().status(), "Gather"));
  CHECK(Mentions(spoilt.Read().status(), "Gather"));
  Ok(engine.ReleaseDevice("cuda"));
  CHECK(AllAre({Ok(y.Read())}, 12));
}

}  // namespace
}  // namespace greenroom::test
