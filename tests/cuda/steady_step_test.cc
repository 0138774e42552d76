// What a step costs once it is warm, in the terms that can be counted without a GPU.

#include <catch2/generators/catch_generators.hpp>
#include <filesystem>

#include "session/files.h"
#include "tests/cuda/emulated_engine.h"
#include "tests/support/deep_trainer.h"
#include "tests/support/op_trial.h"

namespace greenroom::test {
namespace {

using cuda::EmulatedGpus;
using cuda::EmulatorCounters;

struct Cost {
  std::string path;
  std::int64_t launches, copies, bytes_uploaded, bytes_downloaded;
  std::int64_t replays;  // With CUDA graphs: those, and the launches beside them.

  std::string ToString() const {
    return Format("{}: {} launches, {} copies, {} bytes up, {} down, {} replays", path, launches,
                  copies, bytes_uploaded, bytes_downloaded, replays);
  }
};

std::vector<Tensor> InputsOf(const Model& model) {
  std::vector<Tensor> inputs;
  for (const InputSpec& spec : model.inputs()) {
    inputs.push_back(spec.dtype == DType::kFloat32
                         ? DeepTrainer::Noise(spec.dims, 1)
                         : Ok(Tensor::From(spec.dims, Dims(ElementCount(spec.dims), 1))));
  }
  return inputs;
}

// The counts of `work`, which may not wait for the device, allocate from the driver or compile.
EmulatorCounters During(const EmulatedGpus& gpus, FunctionRef<void()> work) {
  const EmulatorCounters before = gpus.counters();
  work();
  EmulatorCounters added = gpus.counters();
  using C = EmulatorCounters;
  for (const auto never : {&C::driver_allocations, &C::driver_frees, &C::mappings, &C::compilations,
                           &C::device_synchronizations, &C::stream_synchronizations,
                           &C::pageable_copies, &C::captures})
    CHECK(added.*never == before.*never);
  for (const auto count :
       {&C::kernel_launches, &C::graph_launches, &C::copies, &C::bytes_uploaded,
        &C::bytes_downloaded, &C::uploads_overlapping_kernels, &C::downloads_overlapping_kernels})
    added.*count -= before.*count;
  return added;
}

TEST_CASE("the reference models and training steps copy only their inputs and outputs") {
  const Cost pinned = GENERATE(
      Cost{"models/resnet-dynamo/model", 32, 2, 6912, 40, 1},
      Cost{"models/mobilenet-dynamo/model", 19, 2, 6912, 40, 1},
      Cost{"models/bert-dynamo/model", 26, 3, 192, 768, 1},
      Cost{"models/gpt2-dynamo/model", 23, 3, 192, 2400, 1},
      Cost{"models/vit-dynamo/model", 23, 2, 1728, 40, 1},
      Cost{"cuda/steps/mlp", 78, 3, 1024, 4, 4}, Cost{"cuda/steps/resnet", 218, 3, 27680, 4, 4},
      Cost{"cuda/steps/gpt2", 164, 3, 384, 4, 5}, Cost{"cuda/steps/llama", 216, 3, 384, 4, 5});
  const Model model = Ok(LoadModel(Format("tests/{}.onnx", pinned.path)));
  const std::vector<Tensor> inputs = InputsOf(model);
  const EmulatedGpus gpus;
  const Engine engine = EmulatedEngine(gpus);
  Session host = Ok(engine.Compile(model));
  Session session = Ok(engine.Compile(model, {.device = "cuda"}));
  INFO(session.Describe());
  CHECK(session.Describe().find("Left to the host") == std::string::npos);
  for (int step = 0; step < 3; ++step) {
    const Tensor expected = Ok(host.Run(inputs))[0];
    CheckNear({expected.dims(), Ok(session.Run(inputs))[0].ToDoubles()},
              {expected.dims(), expected.ToDoubles()},
              pinned.path.ends_with("llama") ? 1e-2 : 1e-4);
  }
  std::vector<Tensor> outputs;
  const EmulatorCounters step = During(gpus, [&] { outputs = Ok(session.Run(inputs)); });
  CHECK(step.copies == std::ssize(inputs) + std::ssize(outputs));

  Session replayed = Ok(engine.Compile(model, {.device = "cuda", .cuda_graphs = true}));
  for (int warm = 0; warm < 3; ++warm) Ok(replayed.Run(inputs));
  const EmulatorCounters replay = During(gpus, [&] { Ok(replayed.Run(inputs)); });
  const Cost counted{pinned.path,           step.kernel_launches,
                     step.copies,           step.bytes_uploaded,
                     step.bytes_downloaded, replay.kernel_launches + replay.graph_launches};
  CHECK(counted.ToString() == pinned.ToString());
}

TEST_CASE("a step under autocast has cuDNN's attention, and updates its weights in one launch") {
  const EmulatedGpus gpus;
  const std::string plan = Ok(EmulatedEngine(gpus).Compile(
                                  Ok(LoadModel("tests/cuda/steps/llama.onnx")), {.device = "cuda"}))
                               .Describe();
  INFO(plan);
  CHECK(plan.find("cuDNN") != std::string::npos);
  CHECK(plan.find("cuda tiled attention") == std::string::npos);
  CHECK(plan.find("cuda AdamUpdates") != std::string::npos);
  CHECK(plan.find("cuda AdamUpdate ") == std::string::npos);
}

TEST_CASE("a second process compiles nothing") {
  const std::string folder = std::filesystem::temp_directory_path() / "compiled";
  std::filesystem::remove_all(folder);
  const Model model = Ok(LoadModel("tests/cuda/steps/llama.onnx"));
  Numbers losses;
  for (const bool is_first : {true, false}) {
    const EmulatedGpus gpus;
    const Engine engine = Ok(Engine::Create());
    Ok(engine.registry().RegisterBackend("cuda",
                                         cuda::MakeBackend(gpus.api(), {.compiled = {folder}})));
    losses.push_back(
        Ok(Ok(engine.Compile(model, {.device = "cuda"})).Run(InputsOf(model)))[0].ToDoubles()[0]);
    CHECK((gpus.counters().compilations > 0) == is_first);
  }
  CHECK(losses[0] == losses[1]);
}

// A GPU's memory and a stream, as a framework has them.
class Host {
 public:
  explicit Host(const cuda::Api& api) : cu(api) {
    REQUIRE(cu.cuDevicePrimaryCtxRetain(&context_, 0) == CUDA_SUCCESS);
    cu.cuCtxPushCurrent(context_);
    cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cu.cuMemAlloc(&memory_, kSlot * 64);
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() {
    cu.cuMemFree(memory_);
    cu.cuStreamDestroy(stream);
    cu.cuCtxPopCurrent(&context_);
    cu.cuDevicePrimaryCtxRelease(0);
  }

  std::byte* Slot(size_t index) const { return std::bit_cast<std::byte*>(memory_ + index * kSlot); }
  Tensor Put(size_t slot, const Tensor& value) const {
    cu.cuMemcpyHtoDAsync(memory_ + slot * kSlot, value.data(), value.type().bytes().count(),
                         stream);
    return {value.dtype(), value.layout(), {Slot(slot), [](void*) {}}};
  }
  Numbers Get(size_t slot, const Dims& dims) const {
    const Tensor value = Filled(dims, 0);
    cu.cuMemcpyDtoHAsync(value.data(), memory_ + slot * kSlot, value.type().bytes().count(),
                         stream);
    return value.ToDoubles();
  }

  const cuda::Api& cu;
  CUstream stream = nullptr;

 private:
  static constexpr size_t kSlot = 1024;
  CUcontext context_ = nullptr;
  CUdeviceptr memory_ = 0;
};

// Six layers, over any number of rows.
Model Layers() {
  GraphBuilder g;
  auto x = g.Input("x", DType::kFloat32, {InputSpec::kUnknown, 8}, {"rows", ""});
  for (int i = 0; i < 6; ++i)
    x = g.Op("Softmax", {g.Op("MatMul", {x, g.Constant(DeepTrainer::Noise({8, 8}, i))})});
  g.Output("y", x);
  return Ok(g.Build());
}

TEST_CASE("the host's tensors are bound, and graphs outlast their addresses and shapes") {
  EmulatedGpus gpus({.delay_seed = 5});
  const Engine engine = EmulatedEngine(gpus);
  Session reference = Ok(engine.Compile(Layers(), {.dynamic_shapes = true}));
  Session session = Ok(engine.Compile(Layers(), {.device = "cuda",
                                                 .device_interop = true,
                                                 .cuda_graphs = true,
                                                 .dim_ranges = {{"rows", {2, 9}}}}));
  const Host host(gpus.api());
  for (size_t step = 0; step < 24; ++step) {
    const Tensor x = DeepTrainer::Noise({3 + static_cast<std::int64_t>(step % 3), 8}, step);
    const Tensor input = host.Put(2 * step, x);
    std::optional<RunHandle> run;
    const auto queue = [&] {
      // It returns although the GPU does nothing.
      const cuda::StreamHold hold(gpus);
      run = session.RunAsync({input}, {.interop = {.stream = host.stream,
                                                   .inputs_on_device = true,
                                                   .outputs = {host.Slot(2 * step + 1)},
                                                   .joins_stream = true}});
      Ok(run->WaitUntilQueued());
    };
    if (step < 9) {
      queue();
    } else {
      const EmulatorCounters cost = During(gpus, queue);
      CHECK(cost.copies == 0);
      CHECK(cost.graph_launches == 1);
    }
    CheckNear({x.dims(), host.Get(2 * step + 1, x.dims())},
              {x.dims(), Ok(reference.Run({x}))[0].ToDoubles()}, 1e-6);
    Ok(run->Wait());
  }
}

TEST_CASE("tensors stay on the device between the stages of a model") {
  GraphBuilder g;
  const auto x = g.Op("Tanh", {g.Input("x", DType::kFloat32, {64, 256})});
  const auto count = g.Op("Cast", {g.Op("ReduceMax", {g.Op("Abs", {x})}, {{"keepdims", 0}})},
                          {{"to", static_cast<std::int64_t>(DType::kInt64)}});
  const auto one = g.Constant(Tensor::From({1}, Dims{1}));
  // Its size depends on data, so it begins another stage.
  const auto ones = g.Op("Expand", {g.Constant(Tensor::Scalar(1.0)), g.Op("Add", {count, one})});
  g.Output("y",
           g.Op("ReduceSum", {g.Op("Mul", {g.Op("Softmax", {x}), g.Op("ReduceSum", {ones})})}));
  const EmulatedGpus gpus;
  Session session =
      Ok(EmulatedEngine(gpus).Compile(Ok(g.Build()), {.device = "cuda", .dynamic_shapes = true}));
  const Tensor input = DeepTrainer::Noise({64, 256}, 1);
  for (int step = 0; step < 2; ++step) Ok(session.Run({input}));
  CHECK(session.stats().compilations == 2);
  const EmulatorCounters cost = During(gpus, [&] {
    CheckNear({{1, 1}, Ok(session.Run({input}))[0].ToDoubles()}, {{1, 1}, {64}}, 1e-5);
  });
  CHECK(cost.bytes_uploaded < 64 * 256 * 4 + 64);
  CHECK(cost.bytes_downloaded < 64);
}

TEST_CASE("swaps overlap the kernels in both directions") {
  const EmulatedGpus gpus({.delay_seed = 2, .granularity = 1 << 16});
  const DeepTrainer trainer{.layers = 16, .batch = 8, .width = 256};
  const Bytes state(std::uint64_t{3} * 16 * 256 * 256 * sizeof(float));
  Session whole = Ok(EmulatedEngine(gpus).Compile(trainer.Build(), {.device = "cuda"}));
  const Numbers expected = trainer.Train(whole);

  const bool offloads = GENERATE(false, true);
  CAPTURE(offloads);
  const Engine engine =
      EmulatedEngine(gpus, {.threads = 2, .memory_budget = Bytes(state.count() / 4)});
  Session session =
      Ok(engine.Compile(trainer.Build(), {.device = "cuda", .offload_optimizer = offloads}));
  const Numbers actual = trainer.Train(session);
  CheckNear({{}, actual}, {{}, expected}, offloads ? 1e-4 : 0);
  const EmulatorCounters cost =
      During(gpus, [&] { Ok(session.Run({DeepTrainer::Noise({8, 256}, 0)})); });
  CHECK(cost.uploads_overlapping_kernels > 0);
  CHECK(cost.downloads_overlapping_kernels > 0);
  CHECK(session.stats().peak_bytes <= Bytes(state.count() / 4));
}

}  // namespace
}  // namespace greenroom::test
