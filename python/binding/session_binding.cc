// Engines, and the sessions that they compile.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/errors.h"
#include "graph/ir/graph.h"
#include "python/binding/bindings.h"
#include "python/binding/bound_engine.h"
#include "python/binding/bound_session.h"
#include "python/binding/communicator_binding.h"
#include "python/binding/exceptions.h"
#include "python/binding/graph_binding.h"
#include "session/files.h"

namespace greenroom::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

template <class T>
T As(nb::handle value, std::string_view what) {
  T converted{};
  if (!nb::try_cast(value, converted))
    Raise(InvalidArgument("{} cannot be {}", what, Quoted(nb::repr(value).c_str())));
  return converted;
}

template <class T, class Convert>
std::map<std::string, T> ToMap(nb::handle mapping, const Convert& convert) {
  std::map<std::string, T> map;
  for (const nb::handle item : mapping.attr("items")())
    map.emplace(As<std::string>(item[0], "a name"), convert(item[1]));
  return map;
}

Granularity ToGranularity(const std::string& name) {
  if (name == "segment") return Granularity::kSegment;
  if (name == "kernel") return Granularity::kKernel;
  Raise(InvalidArgument("granularity is \"segment\" or \"kernel\", not {}", Quoted(name)));
}

Bytes ToBytes(nb::handle size, std::string_view name) {
  if (!nb::isinstance<nb::str>(size)) return Bytes(As<std::uint64_t>(size, name));
  const Result<Bytes> bytes = Bytes::Parse(As<std::string>(size, name));
  Check(bytes.status().In(name));
  return *bytes;
}

// Each is a size, or the two ends of a range.
void ReadDims(nb::handle dims, CompileOptions& options) {
  for (const auto& [name, given] :
       ToMap<nb::object>(dims, [](nb::handle size) { return nb::borrow(size); })) {
    if (!nb::isinstance<nb::tuple>(given) && !nb::isinstance<nb::list>(given)) {
      options.dims[name] = As<std::int64_t>(given, "a dimension");
      continue;
    }
    const auto ends = As<Dims>(given, "a range");
    if (ends.size() != 2)
      Raise(InvalidArgument("the range of {} is {}, not (lowest, highest)", Quoted(name),
                            ToString(ends)));
    options.dim_ranges[name] = {ends[0], ends[1]};
  }
}

std::set<std::string> ToNames(nb::handle iterable) {
  std::set<std::string> names;
  for (const nb::handle name : iterable) names.insert(As<std::string>(name, "a name"));
  return names;
}

CompileOptions ToCompileOptions(const nb::kwargs& keywords) {
  CompileOptions options;
  for (const auto& [key, value] : keywords) {
    const auto name = nb::cast<std::string_view>(key);
    if (name == "device") {
      options.device = As<std::string>(value, name);
    } else if (name == "granularity") {
      options.granularity = ToGranularity(As<std::string>(value, name));
    } else if (name == "fusion") {
      options.fusion = As<bool>(value, name);
    } else if (name == "device_interop") {
      options.device_interop = As<bool>(value, name);
    } else if (name == "cuda_graphs") {
      options.cuda_graphs = As<bool>(value, name);
    } else if (name == "bfloat16") {
      options.bfloat16 = As<bool>(value, name);
    } else if (name == "record_trace") {
      options.record_trace = As<bool>(value, name);
    } else if (name == "dynamic_shapes") {
      options.dynamic_shapes = As<bool>(value, name);
    } else if (name == "cached_shapes") {
      options.cached_shapes = As<size_t>(value, name);
    } else if (name == "dims") {
      ReadDims(value, options);
    } else if (name == "input_shapes") {
      options.input_shapes =
          ToMap<Dims>(value, [](nb::handle shape) { return As<Dims>(shape, "a shape"); });
    } else if (name == "constant_inputs") {
      options.constant_inputs =
          ToMap<Tensor>(value, [](nb::handle tensor) { return Check(ImportToKeep(tensor)); });
    } else if (name == "donated_inputs") {
      options.donated_inputs = ToNames(value);
    } else if (name == "borrowed_variables") {
      options.borrowed_variables = ToNames(value);
    } else if (name == "state") {
      options.state = ToMap<std::string>(
          value, [](nb::handle input) { return As<std::string>(input, "a name"); });
    } else if (name == "communicator") {
      options.communicator = As<BoundCommunicator>(value, name).communicator;
    } else if (name == "bucket_size") {
      options.bucket_size = ToBytes(value, name);
    } else if (name == "data_parallel") {
      options.data_parallel = As<bool>(value, name);
    } else if (name == "offload_optimizer") {
      options.offload_optimizer = As<bool>(value, name);
    } else if (name == "sharded_variables") {
      options.shard_weights = true;
      options.sharded_variables = ToNames(value);
    } else if (name == "own_variables") {
      options.own_variables = ToNames(value);
    } else if (name == "shard_optimizer") {
      options.shard_optimizer = As<bool>(value, name);
    } else {
      throw nb::type_error(Format("there is no option {}", Quoted(name)).c_str());
    }
  }
  return options;
}

void CreateEngine(BoundEngine* self, int threads, nb::handle memory_budget,
                  nb::handle swap_directory, bool allow_tf32,
                  std::optional<bool> allow_tf32_convolutions) {
  const EngineOptions options{
      .threads = threads,
      .memory_budget =
          memory_budget.is_none() ? Bytes::Unlimited() : ToBytes(memory_budget, "memory_budget"),
      .allow_tf32 = allow_tf32,
      .swap_directory = swap_directory.is_none() ? "" : ToPath(swap_directory),
      .allow_tf32_convolutions = allow_tf32_convolutions};
  new (self)
      BoundEngine{DestroyedWithoutGil(Check(WithoutGil([&] { return Engine::Create(options); })))};
}

bool HasOtherRanks(const CompileOptions& options) {
  return options.communicator != nullptr && options.communicator->ranks() > 1;
}

BoundSession Compile(const BoundEngine& self, const BoundModel& model, const nb::kwargs& keywords) {
  const CompileOptions options = ToCompileOptions(keywords);
  return {Check(WithoutGil([&] { return self.engine->Compile(model.model, options); })),
          options.device, model.kernels, TimeDependsOnValues(model.model), HasOtherRanks(options)};
}

// Leaves an empty model behind, so that each weight is freed as soon as it is packed.
BoundSession Consume(const BoundEngine& self, BoundModel& model, const nb::kwargs& keywords) {
  const CompileOptions options = ToCompileOptions(keywords);
  Graph empty;
  empty.outputs.push_back({"nothing", empty.AddConstant("nothing", Tensor::Scalar(0))});
  Model taken = std::exchange(model.model, Check(Model::FromGraph(std::move(empty))));
  const bool unpredictable = TimeDependsOnValues(taken);
  return {Check(WithoutGil([&] { return self.engine->Compile(std::move(taken), options); })),
          options.device, model.kernels, unpredictable, HasOtherRanks(options)};
}

// Calls `body` on the session, without the GIL.
template <class Body>
auto Call(const BoundSession& self, const Body& body) {
  const std::shared_ptr<Session> session = self.Get();
  return WithoutGil([&] { return body(*session); });
}

BoundSession AddGraph(const BoundSession& self, const BoundModel& model,
                      const nb::kwargs& keywords) {
  const CompileOptions options = ToCompileOptions(keywords);
  return {Check(Call(self, [&](Session& s) { return s.AddGraph(model.model, options); })),
          self.device(), model.kernels, TimeDependsOnValues(model.model), HasOtherRanks(options)};
}

Array ViewVariable(const BoundSession& self, const std::string& name) {
  return {Check(Call(self, [&](Session& s) { return s.ViewVariable(name); })),
          MemoryOf(self.device())};
}

Array ReadVariable(const BoundSession& self, const std::string& name) {
  return {Check(Call(self, [&](Session& s) { return s.ReadVariable(name); }))};
}

void WriteVariable(const BoundSession& self, const std::string& name, nb::handle value) {
  const Tensor tensor = Check(ImportToKeep(value));
  Check(Call(self, [&](Session& s) { return s.WriteVariable(name, tensor); }));
}

void SaveSessionCheckpoint(const BoundSession& self, nb::handle path, std::int64_t step) {
  Check(Call(self, [&, file = ToPath(path)](Session& s) { return SaveCheckpoint(file, s, step); }));
}

std::int64_t LoadSessionCheckpoint(const BoundSession& self, nb::handle path) {
  return Check(Call(self, [file = ToPath(path)](Session& s) { return LoadCheckpoint(file, s); }));
}

nb::dict ReadCheckpointVariables(nb::handle path) {
  Checkpoint checkpoint = Check(WithoutGil([file = ToPath(path)] { return ReadCheckpoint(file); }));
  nb::dict variables;
  for (auto& [name, value] : checkpoint.variables)
    variables[nb::cast(name)] = Array{std::move(value)};
  return variables;
}

void BindRecords(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& self) { return NameOf(self.type.dtype); })
      .def_prop_ro("shape", [](const TensorInfo& self) { return ToTuple(self.type.dims); })
      .def("__repr__", [](const TensorInfo& self) {
        return Format("<{}: {}>", Quoted(self.name), self.type.ToString());
      });
  nb::class_<SessionStats>(module, "Stats")
      .def_ro("compile_ms", &SessionStats::compile_ms)
      .def_ro("kernels", &SessionStats::kernels)
      .def_ro("actors", &SessionStats::actors)
      .def_prop_ro("peak_bytes", [](const SessionStats& self) { return self.peak_bytes.count(); })
      .def_prop_ro("transient_bytes",
                   [](const SessionStats& self) { return self.transient_bytes.count(); })
      .def_prop_ro("planned_bytes",
                   [](const SessionStats& self) { return self.planned_bytes.count(); })
      .def_ro("planned_slowdown", &SessionStats::planned_slowdown)
      .def_ro("compilations", &SessionStats::compilations)
      .def("__repr__", [](const SessionStats& self) {
        return Format(
            "Stats(compile_ms={:.1f}, kernels={}, actors={}, peak_bytes={}, transient_bytes={})",
            self.compile_ms, self.kernels, self.actors, self.peak_bytes.count(),
            self.transient_bytes.count());
      });
}

void BindSession(nb::module_& module) {
  using Self = const BoundSession&;
  nb::class_<BoundSession>(module, "Session", VisibleToGarbageCollector<BoundSession>(),
                           nb::is_weak_referenceable())
      .def_prop_ro("inputs", [](Self self) { return self.Get()->inputs(); })
      .def_prop_ro("outputs", [](Self self) { return self.Get()->outputs(); })
      .def_prop_ro("variables", [](Self self) { return self.Get()->variables(); })
      .def("run", &BoundSession::Run, "inputs"_a, "outputs"_a = nb::none(), nb::kw_only(),
           "stream"_a = nb::none(), "steps"_a = 1, "timeout"_a = nb::none())
      .def_prop_ro("is_dynamic", [](Self self) { return self.Get()->is_dynamic(); })
      .def("run_values", &BoundSession::RunValues, "inputs"_a, nb::kw_only(),
           "timeout"_a = nb::none())
      .def("trim",
           [](Self self) { return Call(self, [](Session& s) { return s.Trim().count(); }); })
      .def("run_raw", &BoundSession::RunRaw, "inputs"_a, "outputs"_a = nb::none(), nb::kw_only(),
           "on_device"_a = false, "stream"_a = nb::none(), "input_types"_a = nb::none(),
           "output_types"_a = nb::none())
      .def("reset_state",
           [](Self self) { Check(Call(self, [](Session& s) { return s.ResetState(); })); })
      .def("prepare", &BoundSession::Prepare, "types"_a)
      .def("add_graph", AddGraph, "model"_a, "options"_a)
      .def("view_variable", ViewVariable, "name"_a)
      .def("read_variable", ReadVariable, "name"_a)
      .def("write_variable", WriteVariable, "name"_a, "value"_a)
      .def(
          "save_executable",
          [](Self self, nb::handle path, const BoundModel& model) {
            Check(Call(self, [&, file = ToPath(path)](Session& s) {
              return SaveExecutable(file, model.model, s);
            }));
          },
          "path"_a, "model"_a)
      .def(
          "export_model",
          [](Self self, nb::handle path, const BoundModel& model) {
            Check(Call(self, [&, file = ToPath(path)](Session& s) {
              return ExportModel(file, model.model, s);
            }));
          },
          "path"_a, "model"_a)
      .def("save_checkpoint", SaveSessionCheckpoint, "path"_a, "step"_a = 0)
      .def("load_checkpoint", LoadSessionCheckpoint, "path"_a)
      .def("stats", [](Self self) { return Call(self, [](Session& s) { return s.stats(); }); })
      .def("describe",
           [](Self self) { return Call(self, [](Session& s) { return s.Describe(); }); })
      .def("trace_json",
           [](Self self) { return Check(Call(self, [](Session& s) { return s.TraceJson(); })); })
      .def("close", &BoundSession::Close);
}

void BindEngine(nb::module_& module) {
  using Self = const BoundEngine&;
  nb::class_<BoundEngine> engine(module, "Engine", nb::is_weak_referenceable());
  BindSingleOps(module, engine);
  module.def("parse_size", [](nb::handle size) { return ToBytes(size, "the size").count(); });
  engine
      .def("__init__", CreateEngine, nb::kw_only(), "threads"_a = 0, "memory_budget"_a = nb::none(),
           "swap_directory"_a = nb::none(), "allow_tf32"_a = false,
           "allow_tf32_convolutions"_a = nb::none())
      .def_prop_ro("threads", [](Self self) { return self.engine->threads(); })
      .def("compile", Compile, "model"_a, "options"_a)
      .def("consume", Consume, "model"_a, "options"_a)
      .def("devices",
           [](Self self) {
             nb::dict devices;
             for (const auto& device : WithoutGil([&] { return self.engine->Devices(); }))
               devices[device.name.c_str()] = device.description;
             return devices;
           })
      .def("trim",
           [](Self self) { return WithoutGil([&] { return self.engine->Trim().count(); }); });
}

}  // namespace

void BindSessions(nb::module_& module) {
  BindRecords(module);
  BindSession(module);
  BindEngine(module);
  module.def("read_checkpoint", ReadCheckpointVariables, "path"_a);
}

}  // namespace greenroom::python
