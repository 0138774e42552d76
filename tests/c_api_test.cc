// The C interface's structs and calls. c_api_callbacks.cc has the calls back into the host, and
// tools/test_archive covers the files, from outside.

#include <algorithm>
#include <thread>

#include "session/c/greenroom.h"
#include "tests/c_api_rigging.h"

namespace greenroom::test {
namespace {

// A released field never moves. A struct may only grow, and then its last row here does too.
template <class T, size_t kSize, size_t... kOffsets>
constexpr bool Pinned(auto... actual) {
  return sizeof(T) == kSize && offsetof(T, size) == 0 && ((actual == kOffsets) && ...);
}
#define GR_AT(field) offsetof(T, field)
#define GR_PIN(Struct, fields, ...)       \
  static_assert([] {                      \
    using T = Struct;                     \
    return Pinned<T, __VA_ARGS__> fields; \
  }())

// clang-format off
GR_PIN(GrAttribute, (GR_AT(next), GR_AT(name), GR_AT(kind), GR_AT(value), GR_AT(count)),
       48, 8, 16, 24, 32, 40);
GR_PIN(GrKernelRequest, (GR_AT(op), GR_AT(attributes), GR_AT(inputs), GR_AT(input_count),
                         GR_AT(outputs), GR_AT(output_count), GR_AT(workspace_bytes), GR_AT(kernel),
                         GR_AT(constants)),
       80, 8, 16, 24, 32, 40, 48, 56, 64, 72);
GR_PIN(GrLaunch, (GR_AT(kernel), GR_AT(inputs), GR_AT(input_count), GR_AT(outputs),
                  GR_AT(output_count), GR_AT(workspace), GR_AT(stream), GR_AT(threads), GR_AT(pool),
                  GR_AT(parallel_for)),
       88, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80);
GR_PIN(GrCustomOp, (GR_AT(next), GR_AT(name), GR_AT(backend), GR_AT(output_count),
                    GR_AT(has_side_effects), GR_AT(user), GR_AT(build), GR_AT(launch),
                    GR_AT(free_kernel), GR_AT(has_static_inputs), GR_AT(first_static_input),
                    GR_AT(gradient)),
       88, 8, 16, 24, 32, 36, 40, 48, 56, 64, 72, 76, 80);
GR_PIN(GrAllocator, (GR_AT(next), GR_AT(device), GR_AT(user), GR_AT(allocate), GR_AT(release)),
       48, 8, 16, 24, 32, 40);
GR_PIN(GrEngineOptions, (GR_AT(threads), GR_AT(allow_tf32), GR_AT(memory_budget), GR_AT(log_level),
                         GR_AT(log), GR_AT(log_user), GR_AT(allocators), GR_AT(plugins),
                         GR_AT(plugin_count), GR_AT(op_cache_size), GR_AT(op_queue_depth),
                         GR_AT(swap_directory), GR_AT(custom_ops)),
       96, 8, 12, 16, 24, 32, 40, 48, 56, 64, 72, 76, 80, 88);
GR_PIN(GrEngineMemory, (GR_AT(bytes_in_use), GR_AT(bytes_cached), GR_AT(peak_bytes_in_use)),
       32, 8, 16, 24);
GR_PIN(GrLoadOptions, (GR_AT(custom_ops), GR_AT(inputs), GR_AT(input_count), GR_AT(swap_directory),
                       GR_AT(threads), GR_AT(map_weights)),
       48, 8, 16, 24, 32, 40, 44);
GR_PIN(GrModelMetadata, (GR_AT(producer_name), GR_AT(producer_version), GR_AT(domain),
                         GR_AT(model_version), GR_AT(doc_string), GR_AT(graph_name)),
       56, 8, 16, 24, 32, 40, 48);
GR_PIN(GrOp, (GR_AT(name), GR_AT(attributes), GR_AT(custom), GR_AT(device), GR_AT(node_name)),
       48, 8, 16, 24, 32, 40);
GR_PIN(GrOptimizer, (GR_AT(kind), GR_AT(weight_decay), GR_AT(momentum), GR_AT(betas), GR_AT(epsilon),
                     GR_AT(max_gradient_norm), GR_AT(accumulation_steps), GR_AT(decay_only_matrices)),
       64, 8, 16, 24, 32, 40, 48, 56, 60);
GR_PIN(GrCompileOptions, (GR_AT(device), GR_AT(bindings), GR_AT(donated_inputs),
                          GR_AT(donated_input_count), GR_AT(no_fusion), GR_AT(dynamic_shapes),
                          GR_AT(cached_shapes), GR_AT(communicator), GR_AT(bucket_bytes),
                          GR_AT(data_parallel), GR_AT(shard_optimizer), GR_AT(bfloat16),
                          GR_AT(cuda_graphs), GR_AT(device_interop), GR_AT(dim_ranges), GR_AT(state),
                          GR_AT(offload_optimizer), GR_AT(shard_weights), GR_AT(record_trace)),
       136, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 84, 88, 96, 100, 104, 112, 120, 124, 128);
GR_PIN(GrCollective, (GR_AT(kind), GR_AT(operation), GR_AT(dtype), GR_AT(root), GR_AT(count),
                      GR_AT(input), GR_AT(output), GR_AT(on_device), GR_AT(stream)),
       64, 8, 12, 16, 20, 24, 32, 40, 48, 56);
GR_PIN(GrTransport, (GR_AT(rank), GR_AT(ranks), GR_AT(timeout_ns), GR_AT(backend), GR_AT(user),
                     GR_AT(start), GR_AT(wait), GR_AT(abort), GR_AT(release)),
       72, 8, 12, 16, 24, 32, 40, 48, 56, 64);
GR_PIN(GrRunOptions, (GR_AT(steps), GR_AT(timeout_ns), GR_AT(outputs), GR_AT(output_count),
                      GR_AT(after_stream)),
       48, 8, 16, 24, 32, 40);
GR_PIN(GrSessionStats, (GR_AT(compile_ms), GR_AT(kernels), GR_AT(actors), GR_AT(peak_bytes),
                        GR_AT(transient_bytes), GR_AT(planned_bytes), GR_AT(planned_slowdown), GR_AT(compilations),
                        GR_AT(bytes_in_use), GR_AT(bytes_cached)),
       88, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80);
GR_PIN(GrBackend, (GR_AT(name), GR_AT(device_count), GR_AT(alignment), GR_AT(open), GR_AT(close),
                   GR_AT(allocate), GR_AT(release), GR_AT(copy), GR_AT(supports), GR_AT(build),
                   GR_AT(launch), GR_AT(free_kernel), GR_AT(create_stream), GR_AT(free_stream),
                   GR_AT(record_event), GR_AT(wait_event), GR_AT(finish_event), GR_AT(free_event),
                   GR_AT(stream_count)),
       152, 8, 16, 20, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128, 136, 144);
// clang-format on

using enum StatusCode;

TEST_CASE("a C host trains, shares variables with a second graph, and releases the device") {
  Rigging rig;
  Must(rig.Compile(rig.Accumulate()));
  const GrRunOptions thrice = {.size = sizeof thrice, .steps = 3};
  CHECK(rig.Run(&thrice) == Numbers{4, 8});

  size_t count = 0;
  const char* const* names = nullptr;
  const DLTensor* types = nullptr;
  Must(GrSessionPorts(rig.session, GR_VARIABLES, &count, &names, &types));
  REQUIRE(count == 1);
  CHECK(std::string(names[0]) == "total");
  CHECK(types[0].shape[0] == 2);

  Owned<GrSession, GrSessionFree> second;
  Must(GrSessionAddGraph(rig.session, rig.model, nullptr, &second.handle));
  FloatVector room{{0, 0}};
  const DLTensor buffer = room.tensor();
  const GrRunOptions in_place = {.size = sizeof in_place, .outputs = &buffer, .output_count = 1};
  Must(GrSessionRun(second, &rig.input, 1, &in_place, nullptr, 0));
  CHECK(room.values == std::vector<float>{5, 10});

  Must(GrSessionWriteVariable(second, "total", &rig.input));
  CHECK(rig.Run() == Numbers{2, 4});
  Must(GrEngineReleaseDevice(rig.engine, "cpu"));
  DLManagedTensorVersioned* value = nullptr;
  Must(GrSessionReadVariable(rig.session, "total", &value));
  CHECK(Take(value) == Numbers{2, 4});
  Refused(GrSessionRun(rig.session, &rig.input, 1, nullptr, &value, 1), "released", kUnavailable);
  CHECK(value == nullptr);
}

TEST_CASE("C inputs may be strided and offset, and bindings supply what the model leaves open") {
  Rigging rig;
  std::int64_t unknown = -1;
  DLTensor view = rig.input;
  view.shape = &unknown;
  GrValue open = 0;
  Must(GrBuilderInput(rig.builder, "open", &view, &open));
  const std::int64_t shape[] = {3};
  const std::int64_t axis = 0;
  const GrAttribute along = {sizeof along, nullptr, "axis", GR_INT, &axis};
  const GrAttribute value = {sizeof value, nullptr, "x", GR_TENSOR, &rig.input};
  const GrAttribute bindings = {sizeof bindings, &value, "open", GR_INTS, shape, 1};
  const GrCompileOptions options = {.size = sizeof options, .bindings = &bindings};
  Must(rig.Compile(rig.Op({sizeof(GrOp), "Concat", &along}, {rig.x, open}), &options));

  FloatVector wide{{10, 11, 12, 13, 14}, 3};
  std::int64_t backwards = -2;
  view = wide.tensor();
  view.strides = &backwards;
  view.byte_offset = 4 * sizeof(float);
  DLManagedTensorVersioned* output = nullptr;
  Must(GrSessionRun(rig.session, &view, 1, nullptr, &output, 1));
  GrSessionFree(std::exchange(rig.session.handle, nullptr));
  GrEngineFree(std::exchange(rig.engine.handle, nullptr));
  CHECK(Take(output) == Numbers{1, 2, 14, 12, 10});
}

TEST_CASE("a graph with an open dimension lists each output's own type and known sizes") {
  Rigging rig;
  std::int64_t shape[] = {-1, 3};
  const DLTensor type = {nullptr, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape};
  GrValue rows = 0;
  Must(GrBuilderInput(rig.builder, "rows", &type, &rows));
  const std::int64_t axis = 1;
  const GrAttribute along = {sizeof along, nullptr, "axis", GR_INT, &axis};
  Must(GrBuilderOutput(rig.builder, "best", rig.Op({sizeof(GrOp), "ArgMax", &along}, {rows})));
  const GrCompileOptions options = {.size = sizeof options, .dynamic_shapes = 1};
  Must(rig.Compile(rig.Op({sizeof(GrOp), "Transpose"}, {rows}), &options));
  size_t count = 0;
  const char* const* names = nullptr;
  const DLTensor* types = nullptr;
  Must(GrSessionPorts(rig.session, GR_OUTPUTS, &count, &names, &types));
  REQUIRE(count == 2);
  CHECK((types[0].dtype.code == kDLInt && types[0].dtype.bits == 64));
  CHECK(Dims(types[0].shape, types[0].shape + types[0].ndim) == Dims{-1, 1});
  CHECK(Dims(types[1].shape, types[1].shape + types[1].ndim) == Dims{3, -1});
}

TEST_CASE("C state feeds the next run, until it is reset") {
  Rigging rig;
  GrValue before = 0;
  Must(GrBuilderInput(rig.builder, "before", &rig.input, &before));
  const GrValue sum = rig.Op({sizeof(GrOp), "Add"}, {rig.x, before});
  Must(GrBuilderOutput(rig.builder, "after", sum));
  const GrAttribute state = {sizeof state, nullptr, "after", GR_STRING, "before"};
  const GrCompileOptions options = {.size = sizeof options, .state = &state};
  Must(rig.Compile(rig.Op({sizeof(GrOp), "Neg"}, {sum}), &options));
  CHECK(rig.Run() == Numbers{-1, -2});
  CHECK(rig.Run() == Numbers{-2, -4});
  Must(GrSessionResetState(rig.session));
  CHECK(rig.Run() == Numbers{-1, -2});
}

TEST_CASE("an engine may be freed by another thread than those that used it") {
  auto rig = std::make_unique<Rigging>();
  Must(rig->Compile(rig->Accumulate()));
  CHECK(rig->Run() == Numbers{2, 4});
  std::thread([&] { rig.reset(); }).join();
}

TEST_CASE("a C run ends when it is late, cancelled or freed") {
  Rigging rig;
  Must(rig.Compile(rig.Accumulate()));
  GrRunOptions endless = {.size = sizeof endless, .steps = INT64_MAX};
  DLManagedTensorVersioned* output = nullptr;
  for (const bool waits : {true, false}) {
    Owned<GrRun, GrRunFree> run;
    Must(GrSessionStart(rig.session, &rig.input, 1, &endless, &run.handle));
    if (!waits) continue;
    Must(GrRunCancel(run));
    Refused(GrRunWait(run, &output, 1), "cancelled", kCancelled);
  }
  endless.timeout_ns = 1'000'000;
  Refused(GrSessionRun(rig.session, &rig.input, 1, &endless, &output, 1), "deadline",
          kDeadlineExceeded);

  Must(GrSessionWriteVariable(rig.session, "total", &rig.input));
  const GrRunOptions patient = {.size = sizeof patient, .timeout_ns = UINT64_MAX};
  Owned<GrRun, GrRunFree> run;
  Must(GrSessionStart(rig.session, &rig.input, 1, &patient, &run.handle));
  Must(GrRunWait(run, &output, 1));
  CHECK(Take(output) == Numbers{2, 4});
}

TEST_CASE("older structs get defaults, and newer ones pass unless they set what is unknown") {
  // On the heap, so that the sanitizer sees a read or a write past the end.
  const auto sized = [](size_t size) {
    std::vector<size_t> words(size / sizeof(size_t));
    words.at(0) = size;
    return words;
  };
  Owned<GrEngine, GrEngineFree> engine;
  for (const size_t size :
       {size_t{8}, offsetof(GrEngineOptions, log), sizeof(GrEngineOptions) + 16}) {
    const std::vector<size_t> words = sized(size);
    Rigging rig(reinterpret_cast<const GrEngineOptions*>(words.data()));
    Must(rig.Compile(rig.Accumulate()));
    std::vector<size_t> stats = sized(size);
    std::fill(stats.begin() + 1, stats.end(), SIZE_MAX);
    Must(GrSessionGetStats(rig.session, reinterpret_cast<GrSessionStats*>(stats.data())));
    CHECK(stats[0] == size);
    if (size > 8) CHECK(stats.at(offsetof(GrSessionStats, kernels) / sizeof(size_t)) < 9);
    if (size > sizeof(GrSessionStats)) CHECK(stats.at(stats.size() - 1) == 0);
  }
  std::vector<size_t> newer = sized(sizeof(GrEngineOptions) + 8);
  newer.at(newer.size() - 1) = 1;
  Refused(GrEngineCreate(reinterpret_cast<GrEngineOptions*>(newer.data()), &engine.handle),
          "too old", kUnsupported);
  for (const size_t size : {size_t{0}, size_t{13}, SIZE_MAX}) {
    const GrEngineOptions options = {size};
    Refused(GrEngineCreate(&options, &engine.handle), "sizeof(GrEngineOptions)");
  }
}

TEST_CASE("null and malformed arguments are refused by name") {
  Rigging rig;
  Must(rig.Compile(rig.Accumulate()));
  GrValue value = 0;
  size_t count = 0;
  GrSession* session = nullptr;
  GrModel* model = nullptr;
  GrRun* run = nullptr;
  GrTensor* tensor = nullptr;
  DLTensor type;
  DLManagedTensorVersioned* managed = nullptr;
  const GrOp neg = {sizeof neg, "Neg"};
  for (GrStatus* const status : {GrEngineCreate(nullptr, nullptr),
                                 GrEngineTrim(nullptr, nullptr),
                                 GrEngineReleaseDevice(nullptr, nullptr),
                                 GrBuilderCreate(nullptr),
                                 GrBuilderInput(rig.builder, nullptr, &rig.input, &value),
                                 GrBuilderInput(rig.builder, "z", nullptr, &value),
                                 GrBuilderConstant(rig.builder, nullptr, &value),
                                 GrBuilderVariable(nullptr, "z", &rig.input, &value),
                                 GrBuilderOp(rig.builder, nullptr, &rig.x, 1, &value, 1),
                                 GrBuilderOp(rig.builder, &neg, nullptr, 1, &value, 1),
                                 GrBuilderOp(rig.builder, &neg, &rig.x, 1, nullptr, 1),
                                 GrBuilderOutput(rig.builder, nullptr, rig.x),
                                 GrBuilderGetType(nullptr, rig.x, &type),
                                 GrBuilderGetType(rig.builder, rig.x, nullptr),
                                 GrBuilderSetProperty(rig.builder, "key", nullptr),
                                 GrBuilderBuild(nullptr, &model),
                                 GrModelGetMetadata(rig.model, nullptr),
                                 GrModelVisitProperties(rig.model, nullptr, nullptr),
                                 GrEngineGetMemory(rig.engine, nullptr, nullptr),
                                 GrSessionTrim(nullptr, nullptr),
                                 GrEngineCompile(rig.engine, nullptr, nullptr, &session),
                                 GrSessionAddGraph(nullptr, rig.model, nullptr, &session),
                                 GrSessionPorts(nullptr, GR_INPUTS, &count, nullptr, nullptr),
                                 GrSessionRun(nullptr, &rig.input, 1, nullptr, &managed, 1),
                                 GrSessionRun(rig.session, nullptr, 1, nullptr, &managed, 1),
                                 GrSessionRun(rig.session, &rig.input, 1, nullptr, nullptr, 1),
                                 GrSessionStart(nullptr, &rig.input, 1, nullptr, &run),
                                 GrRunWait(nullptr, &managed, 1),
                                 GrRunCancel(nullptr),
                                 GrSessionReadVariable(rig.session, nullptr, &managed),
                                 GrSessionWriteVariable(rig.session, "total", nullptr),
                                 GrSessionGetStats(rig.session, nullptr),
                                 GrTensorCreate(nullptr, &tensor),
                                 GrTensorGetType(nullptr, &type),
                                 GrTensorRead(nullptr, &managed),
                                 GrTensorView(nullptr, &managed),
                                 GrEngineRunOp(nullptr, &neg, &tensor, 1, &tensor, 1),
                                 GrEngineBuildOp(rig.engine, &neg, nullptr, 1, &tensor, 1),
                                 GrEngineDrainOps(nullptr)}) {
    Refused(status, " is null");
  }

  const auto run_on = [&](auto spoil) {
    DLTensor input = rig.input;
    spoil(input);
    return GrSessionRun(rig.session, &input, 1, nullptr, &managed, 1);
  };
  std::int64_t huge = INT64_MAX;
  Refused(run_on([](DLTensor& t) { t.ndim = -1; }), "inputs[0]: ndim");
  Refused(run_on([](DLTensor& t) { t.shape = nullptr; }), "shape is null");
  Refused(run_on([](DLTensor& t) { t.data = nullptr; }), "no storage");
  Refused(run_on([](DLTensor& t) { t.dtype.code = kDLInt; }), "expects float32");
  Refused(run_on([](DLTensor& t) { t.dtype.lanes = 4; }), "4 lanes", kUnsupported);
  Refused(run_on([](DLTensor& t) { t.device.device_type = kDLCUDA; }), "session's device");
  Refused(run_on([&](DLTensor& t) { t.shape = &huge; }), "inputs[0]");
  Refused(run_on([&](DLTensor& t) { t.strides = &huge; }), "strides");
  Refused(GrSessionRun(rig.session, &rig.input, 1, nullptr, &managed, 0), "gives 1 tensors");
  Refused(GrSessionRun(rig.session, &rig.input, SIZE_MAX, nullptr, &managed, 1), "too many");
  Refused(GrSessionPorts(rig.session, 3, &count, nullptr, nullptr), "kind of port");
  Refused(GrBuilderOutput(rig.builder, "z", Rigging().x), "not a value of this builder");

  GrAttribute attribute = {sizeof attribute, nullptr, "a", 99, &huge};
  const GrOp op = {sizeof op, "Neg", &attribute};
  Refused(GrBuilderOp(rig.builder, &op, &rig.x, 1, &value, 1), "kind of attribute");
  attribute.next = &attribute;
  Refused(GrBuilderOp(rig.builder, &op, &rig.x, 1, &value, 1), "no end");
  CHECK(rig.Run() == Numbers{2, 4});
}

TEST_CASE("C single ops chain, take their inputs once, and report errors at the read") {
  Rigging rig;
  int deleted = 0;
  DLManagedTensorVersioned given = {
      .version = {DLPACK_MAJOR_VERSION + 1, 0},
      .manager_ctx = &deleted,
      .deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
      .dl_tensor = rig.input};
  GrTensor* x = nullptr;
  Refused(GrTensorCreate(&given, &x), "DLPack 2", kUnsupported);
  given.version.major = DLPACK_MAJOR_VERSION;
  Must(GrTensorCreate(&given, &x));

  const float alpha = 3;
  const GrAttribute slope = {sizeof slope, nullptr, "alpha", GR_FLOAT, &alpha};
  const GrOp neg = {sizeof neg, "Neg"};
  const GrOp leaky = {sizeof leaky, "LeakyRelu", &slope};
  Owned<GrTensor, GrTensorFree> built, negated, y, indices, spoilt;
  DLTensor type;
  DLManagedTensorVersioned* read = nullptr;
  Must(GrEngineBuildOp(rig.engine, &neg, &x, 1, &built.handle, 1));
  Must(GrTensorGetType(built, &type));
  CHECK((type.ndim == 1 && type.shape[0] == 2 && type.data == nullptr));
  Refused(GrTensorRead(built, &read), "no storage");
  Must(GrEngineRunOp(rig.engine, &neg, &x, 1, &negated.handle, 1));
  CHECK(deleted == 0);
  GrTensorFree(x);
  Must(GrEngineRunOp(rig.engine, &leaky, &negated.handle, 1, &y.handle, 1));
  Must(GrTensorView(y, &read));
  CHECK(Take(read) == Numbers{-3, -6});
  CHECK(deleted == 1);

  const std::int64_t to = 7;
  const GrAttribute int64 = {sizeof int64, nullptr, "to", GR_INT, &to};
  const GrOp cast = {sizeof cast, "Cast", &int64};
  const GrOp gather = {sizeof gather, "Gather"};
  Must(GrEngineRunOp(rig.engine, &cast, &y.handle, 1, &indices.handle, 1));
  GrTensor* const operands[] = {y, indices};
  Must(GrEngineRunOp(rig.engine, &gather, operands, 2, &spoilt.handle, 1));
  const Status failed = From(GrTensorRead(spoilt, &read));
  CHECK(failed.message().find("Gather") != std::string_view::npos);
  Must(GrEngineDrainOps(rig.engine));
}

TEST_CASE("a host sees a model's ports, polls a run, and finds its nodes' names in the trace") {
  Rigging rig;
  const GrCompileOptions options = {.size = sizeof options, .record_trace = 1};
  const GrOp named = {.size = sizeof named, .name = "Mul", .node_name = "my product"};
  Must(rig.Compile(rig.Op(named, {rig.x, rig.total}), &options));
  std::string seen;
  const auto note = [](void* user, const char* name, const DLTensor* type, const char* const*) {
    *static_cast<std::string*>(user) +=
        name + (type == nullptr ? "?" : std::to_string(*type->shape));
  };
  for (const int kind : {GR_INPUTS, GR_OUTPUTS, GR_VARIABLES})
    Must(GrModelVisitPorts(rig.model, kind, note, &seen));
  CHECK(seen == "x2y2total2");
  Refused(GrModelVisitPorts(rig.model, 3, note, &seen), "not a kind of port");

  Owned<GrRun, GrRunFree> run;
  const GrRunOptions endless = {.size = sizeof endless, .steps = INT64_MAX};
  Must(GrSessionStart(rig.session, &rig.input, 1, &endless, &run.handle));
  std::int32_t done = 1;
  Must(GrRunPoll(run, &done));
  CHECK(done == 0);
  Must(GrRunCancel(run));
  DLManagedTensorVersioned* output = nullptr;
  CHECK_FALSE(From(GrRunWait(run, &output, 1)).ok());
  Must(GrRunPoll(run, &done));
  CHECK(done == 1);

  CHECK(rig.Run() == Numbers{1, 4});
  const auto keep = [](void* user, const char* json) { *static_cast<std::string*>(user) = json; };
  Must(GrSessionVisitTrace(rig.session, keep, &seen));
  CHECK(seen.find("my product") != std::string::npos);
}

}  // namespace
}  // namespace greenroom::test
