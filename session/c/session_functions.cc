#include "session/c/attribute_list.h"
#include "session/c/boundary.h"

GrSession::Ports::Ports(std::vector<greenroom::TensorInfo> ports) : infos(std::move(ports)) {
  for (const auto& [name, type] : infos) {
    names.push_back(name.c_str());
    types.push_back(greenroom::c::Describe(type.dtype, type.dims, nullptr, greenroom::c::kHost));
  }
}

GrSession::GrSession(greenroom::Session compiled, DLDevice on)
    : session(std::move(compiled)),
      device(on),
      ports{Ports(session.inputs()), Ports(session.outputs()), Ports(session.variables())} {}

namespace greenroom::c {
namespace {

Result<CompileOptions> ReadOptions(const GrCompileOptions* from) {
  GR_ASSIGN(const GrCompileOptions given, ReadStruct(from, "GrCompileOptions"));
  CompileOptions options{.fusion = given.no_fusion == 0};
  options.dynamic_shapes = given.dynamic_shapes != 0;
  if (given.cached_shapes > 0) options.cached_shapes = given.cached_shapes;
  if (given.communicator != nullptr) options.communicator = given.communicator->communicator;
  if (given.bucket_bytes > 0) options.bucket_size = Bytes(given.bucket_bytes);
  options.data_parallel = given.data_parallel != 0;
  options.shard_optimizer = given.shard_optimizer != 0;
  options.shard_weights = given.shard_weights != 0;
  options.offload_optimizer = given.offload_optimizer != 0;
  options.record_trace = given.record_trace != 0;
  options.bfloat16 = given.bfloat16 != 0;
  options.cuda_graphs = given.cuda_graphs != 0;
  options.device_interop = given.device_interop != 0;
  if (given.device != nullptr) options.device = given.device;
  GR_ASSIGN(const Attributes bindings, ReadAttributes(given.bindings));
  for (const auto& [name, binding] : bindings) {
    if (const auto* const size = std::get_if<std::int64_t>(&binding)) {
      options.dims[name] = *size;
    } else if (const auto* const shape = std::get_if<Dims>(&binding)) {
      options.input_shapes[name] = *shape;
    } else if (const auto* const value = std::get_if<Tensor>(&binding)) {
      options.constant_inputs[name] = *value;
    } else {
      return InvalidArgument("the binding {} is not a size, a shape or a tensor", Quoted(name));
    }
  }
  GR_ASSIGN(const Attributes ranges, ReadAttributes(given.dim_ranges));
  for (const auto& [name, range] : ranges) {
    const auto* const ends = std::get_if<Dims>(&range);
    if (ends == nullptr || ends->size() != 2)
      return InvalidArgument("the range of {} is not two integers", Quoted(name));
    options.dim_ranges[name] = {ends->front(), ends->back()};
  }
  GR_ASSIGN(const Attributes state, ReadAttributes(given.state));
  for (const auto& [output, input] : state) {
    const auto* const name = std::get_if<std::string>(&input);
    if (name == nullptr) return InvalidArgument("the state {} names no input", Quoted(output));
    options.state[output] = *name;
  }
  GR_ASSIGN(const std::vector<std::string> donated,
            Strings(given.donated_inputs, given.donated_input_count, "donated_inputs"));
  options.donated_inputs.insert(donated.begin(), donated.end());
  return options;
}

}  // namespace

extern "C" {

GrStatus* GrEngineCompile(GrEngine* engine, const GrModel* model, const GrCompileOptions* options,
                          GrSession** session) {
  return Call([&]() -> Status {
    GR_CLEAR(session);
    GR_NOT_NULL(engine);
    GR_NOT_NULL(model);
    GR_ASSIGN(const CompileOptions converted, ReadOptions(options));
    GR_ASSIGN(Session compiled, engine->engine.Compile(model->model, converted));
    *session = new GrSession(std::move(compiled), DeviceOf(converted.device));
    return {};
  });
}

GrStatus* GrSessionAddGraph(GrSession* session, const GrModel* model,
                            const GrCompileOptions* options, GrSession** added) {
  return Call([&]() -> Status {
    GR_CLEAR(added);
    GR_NOT_NULL(session);
    GR_NOT_NULL(model);
    GR_ASSIGN(const CompileOptions converted, ReadOptions(options));
    GR_ASSIGN(Session compiled, session->session.AddGraph(model->model, converted));
    *added = new GrSession(std::move(compiled), session->device);
    return {};
  });
}

GrStatus* GrSessionResetState(GrSession* session) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    return session->session.ResetState();
  });
}

void GrSessionFree(GrSession* session) { delete session; }

GrStatus* GrSessionPorts(const GrSession* session, int32_t kind, size_t* count,
                         const char* const** names, const DLTensor** types) {
  return Call([&]() -> Status {
    GR_CLEAR(count);
    GR_NOT_NULL(session);
    if (kind < 0 || kind >= std::ssize(session->ports))
      return InvalidArgument("{} is not a kind of port", kind);
    const GrSession::Ports& ports = session->ports[kind];
    *count = ports.infos.size();
    if (names != nullptr) *names = ports.names.data();
    if (types != nullptr) *types = ports.types.data();
    return {};
  });
}

GrStatus* GrSessionReadVariable(GrSession* session, const char* name,
                                DLManagedTensorVersioned** value) {
  return Call([&]() -> Status {
    GR_CLEAR(value);
    GR_NOT_NULL(session);
    GR_NOT_NULL(name);
    GR_ASSIGN(Tensor copy, session->session.ReadVariable(name));
    *value = Export(std::move(copy)).release();
    return {};
  });
}

GrStatus* GrSessionWriteVariable(GrSession* session, const char* name, const DLTensor* value) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_NOT_NULL(name);
    GR_NOT_NULL(value);
    GR_ASSIGN(const Tensor lent, BorrowFromHost(*value));
    return session->session.WriteVariable(name, lent);
  });
}

GrStatus* GrSessionGetStats(const GrSession* session, GrSessionStats* stats) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_NOT_NULL(stats);
    GR_TRY(session->witness.Check());
    const SessionStats known = session->session.stats();
    return WriteStruct(
        {0, known.compile_ms, known.kernels, known.actors, known.peak_bytes.count(),
         known.transient_bytes.count(), known.planned_bytes.count(), known.planned_slowdown,
         known.compilations, known.bytes_in_use.count(), known.bytes_cached.count()},
        stats, "GrSessionStats");
  });
}

GrStatus* GrSessionTrim(GrSession* session, uint64_t* released) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_TRY(session->witness.Check());
    const Bytes bytes = session->session.Trim();
    if (released != nullptr) *released = bytes.count();
    return {};
  });
}

GrStatus* GrSessionVisitTrace(const GrSession* session, void (*visit)(void* user, const char* json),
                              void* user) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_NOT_NULL(visit);
    GR_ASSIGN(const std::string json, session->session.TraceJson());
    visit(user, json.c_str());
    return {};
  });
}

}  // extern "C"
}  // namespace greenroom::c
