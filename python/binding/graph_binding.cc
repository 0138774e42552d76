// Models: from files, and from a GraphBuilder.
#include "python/binding/graph_binding.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/errors.h"
#include "graph/flow/plan.h"
#include "graph/graph_builder.h"
#include "python/binding/array.h"
#include "python/binding/bindings.h"
#include "python/binding/exceptions.h"
#include "session/files.h"
#include "session/saved_options.h"

namespace greenroom::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using Ref = GraphBuilder::Ref;

struct BoundBuilder {
  GraphBuilder graph;
  PythonKernels kernels;
};

bool IsInteger(nb::handle value) { return PyIndex_Check(value.ptr()) != 0; }

Result<Attribute> ToAttribute(nb::handle value) {
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (PyFloat_Check(value.ptr())) return static_cast<float>(nb::cast<double>(value));
  if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
    const nb::tuple items(value);
    Dims integers;
    std::vector<double> numbers;
    const bool whole = std::all_of(items.begin(), items.end(), IsInteger);
    if (whole && nb::try_cast(items, integers)) return integers;
    if (!whole && nb::try_cast(items, numbers))
      return std::vector<float>(numbers.begin(), numbers.end());
    return InvalidArgument("a list must hold floats or 64-bit integers");
  }
  if (PyLong_Check(value.ptr())) {
    std::int64_t integer = 0;
    if (nb::try_cast(value, integer)) return integer;
    return InvalidArgument("it does not fit 64 bits");
  }
  GR_ASSIGN(const Tensor tensor, ImportToKeep(value));
  GR_ASSIGN(Tensor copy, tensor.Clone());
  return copy;
}

// Whether no port can be a sequence or an optional. An output may have no declared type.
bool HasOnlyTensors(const Graph& graph) {
  const auto is_tensor = [](const InputSpec& spec) {
    return !spec.is_sequence && !spec.is_optional && !spec.key_dtype;
  };
  const bool flows = HasFlow(graph);
  return std::ranges::all_of(graph.input_specs, is_tensor) &&
         std::ranges::all_of(graph.output_specs, [&](const auto& spec) {
           return !flows || (spec && is_tensor(*spec));
         });
}

nb::object ShapeOf(const InputSpec& input) {
  if (!input.has_rank) return nb::none();
  nb::list shape;
  for (size_t axis = 0; axis < input.dims.size(); ++axis) {
    if (input.dims[axis] != InputSpec::kUnknown) {
      shape.append(input.dims[axis]);
    } else if (!input.dim_names.empty() && !input.dim_names[axis].empty()) {
      shape.append(input.dim_names[axis]);
    } else {
      shape.append(nb::none());
    }
  }
  return nb::tuple(shape);
}

Ref AddInput(BoundBuilder& self, std::string name, std::string_view dtype,
             const std::vector<std::variant<std::int64_t, std::string>>& shape) {
  Dims dims;
  std::vector<std::string> names;
  for (const auto& size : shape) {
    const auto* const open = std::get_if<std::string>(&size);
    dims.push_back(open != nullptr ? InputSpec::kUnknown : std::get<std::int64_t>(size));
    if (open == nullptr) continue;
    names.resize(shape.size());
    names[dims.size() - 1] = *open;
  }
  return self.graph.Input(std::move(name), ParseDType(dtype), std::move(dims), std::move(names));
}

std::vector<Ref> AddOp(BoundBuilder& self, const std::string& op,
                       const std::vector<std::optional<Ref>>& inputs, nb::handle attributes,
                       size_t outputs, std::string name) {
  std::vector<Ref> refs;
  for (const std::optional<Ref>& input : inputs) refs.push_back(input.value_or(Ref()));
  return self.graph.OpWithOutputs(op, refs, outputs, ToAttributes(attributes), std::move(name));
}

std::vector<Ref> AddCustom(BoundBuilder& self, std::string op, nb::callable kernel,
                           const std::vector<Ref>& inputs,
                           const std::vector<std::pair<std::string, Dims>>& outputs,
                           std::string device, bool has_side_effects, std::string name) {
  std::vector<TensorType> types;
  for (const auto& [dtype, dims] : outputs) {
    types.push_back({ParseDType(dtype), dims});
    Check(types.back().Check());
  }
  CustomOp custom{std::move(op), std::move(device), has_side_effects};
  self.kernels.Attach(custom, std::move(kernel), std::move(types));
  return self.graph.Custom(custom, inputs, outputs.size(), {}, std::move(name));
}

BoundBuilder ImportIntoBuilder(const BoundModel& model, std::vector<std::string> variables,
                               bool training_mode) {
  return {Check(GraphBuilder::Import(model.model, {std::move(variables), training_mode})),
          model.kernels};
}

void BindOptimizer(nb::module_& module) {
  nb::class_<Optimizer> optimizer(module, "Optimizer");
  nb::enum_<Optimizer::Kind>(optimizer, "Kind")
      .value("ADAMW", Optimizer::Kind::kAdamW)
      .value("SGD", Optimizer::Kind::kSgd);
  optimizer.def(nb::init<>())
      .def_rw("kind", &Optimizer::kind)
      .def_rw("weight_decay", &Optimizer::weight_decay)
      .def_rw("decay_only_matrices", &Optimizer::decay_only_matrices)
      .def_rw("momentum", &Optimizer::momentum)
      .def_rw("beta1", &Optimizer::beta1)
      .def_rw("beta2", &Optimizer::beta2)
      .def_rw("epsilon", &Optimizer::epsilon)
      .def_rw("max_gradient_norm", &Optimizer::max_gradient_norm)
      .def_rw("accumulation_steps", &Optimizer::accumulation_steps);
}

void BindBuilder(nb::module_& module) {
  const nb::class_<Ref> ref(module, "Ref");
  nb::class_<BoundBuilder>(module, "GraphBuilder", VisibleToGarbageCollector<BoundBuilder>())
      .def(nb::init<>())
      .def_static("of", ImportIntoBuilder, "model"_a, "variables"_a, "training_mode"_a = false)
      .def(
          "find",
          [](const BoundBuilder& self, const std::string& name) {
            return Check(self.graph.Find(name));
          },
          "name"_a)
      .def(
          "replace",
          [](BoundBuilder& self, Ref value, Ref replacement) {
            self.graph.Replace(value, replacement);
          },
          "value"_a, "replacement"_a)
      .def(
          "minimize",
          [](BoundBuilder& self, Ref loss, const std::vector<Ref>& weights, Ref learning_rate,
             const Optimizer& optimizer) {
            return Check(self.graph.Minimize(loss, weights, learning_rate, optimizer));
          },
          "loss"_a, "weights"_a, "learning_rate"_a, "optimizer"_a)
      .def("input", AddInput, "name"_a, "dtype"_a, "shape"_a)
      .def(
          "constant",
          [](BoundBuilder& self, nb::handle value) {
            return self.graph.Constant(Check(ImportToKeep(value)));
          },
          "value"_a)
      .def(
          "variable",
          [](BoundBuilder& self, std::string name, nb::handle initial) {
            return self.graph.Variable(std::move(name), Check(ImportToKeep(initial)));
          },
          "name"_a, "initial"_a)
      .def("op", AddOp, "op"_a, "inputs"_a, "attributes"_a = nb::none(), "outputs"_a = 1,
           "name"_a = "")
      .def("custom", AddCustom, "op"_a, "kernel"_a, "inputs"_a, "outputs"_a, nb::kw_only(),
           "device"_a = "cpu", "has_side_effects"_a = false, "name"_a = "")
      .def(
          "assign",
          [](BoundBuilder& self, Ref variable, Ref value) {
            return self.graph.Assign(variable, value);
          },
          "variable"_a, "value"_a)
      .def(
          "run_after",
          [](BoundBuilder& self, Ref later, Ref earlier) { self.graph.RunAfter(later, earlier); },
          "later"_a, "earlier"_a)
      .def(
          "output",
          [](BoundBuilder& self, std::string name, Ref value) {
            self.graph.Output(std::move(name), value);
          },
          "name"_a, "value"_a)
      // It keeps the GIL, which is all that stops another thread from changing the builder.
      .def("build", [](const BoundBuilder& self) {
        return BoundModel{Check(self.graph.Build()), self.kernels};
      });
}

// Python sees these names as strings. ONNX asks for UTF-8, and protobuf does not check it.
Status RequireTextNames(const Model& model) {
  std::vector<std::string> names = model.output_names();
  names.insert(names.end(), model.defaulted_inputs().begin(), model.defaulted_inputs().end());
  for (const InputSpec& input : model.inputs()) {
    names.push_back(input.name);
    names.insert(names.end(), input.dim_names.begin(), input.dim_names.end());
  }
  for (const Value& value : model.graph().values) {
    if (value.kind == ValueKind::kVariable) names.push_back(value.name);
  }
  for (const std::string& name : names) {
    if (nb::steal(PyUnicode_DecodeUTF8(name.data(), std::ssize(name), nullptr)).is_valid())
      continue;
    PyErr_Clear();
    return InvalidArgument("the name {} is not UTF-8", Quoted(name));
  }
  return {};
}

}  // namespace

Attributes ToAttributes(nb::handle attributes) {
  Attributes converted;
  if (attributes.is_none()) return converted;
  for (const nb::handle item : attributes.attr("items")()) {
    const std::string name = nb::str(item[0]).c_str();
    Result<Attribute> value = ToAttribute(item[1]);
    if (!value.ok()) Raise(value.status().In("attribute " + Quoted(name)));
    converted.emplace(name, *std::move(value));
  }
  return converted;
}

std::string ToPath(nb::handle path) {
  const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(path));
  std::string text(encoded.c_str(), encoded.size());
  if (text.find('\0') != std::string::npos)
    Raise(InvalidArgument("the path {} has a null character", Quoted(text)));
  return text;
}

void BindGraphs(nb::module_& module) {
  nb::class_<InputSpec>(module, "InputSpec")
      .def_ro("name", &InputSpec::name)
      .def_prop_ro("dtype", [](const InputSpec& self) { return NameOf(self.dtype); })
      .def_prop_ro("shape", ShapeOf)
      .def_ro("decides_shapes", &InputSpec::decides_shapes)
      .def_ro("is_sequence", &InputSpec::is_sequence)
      .def_ro("is_optional", &InputSpec::is_optional)
      .def_prop_ro("key_dtype",
                   [](const InputSpec& self) {
                     return self.key_dtype ? nb::cast(NameOf(*self.key_dtype)) : nb::none();
                   })
      .def("__repr__", [](const InputSpec& self) {
        return Format("<{}: {}{}>", Quoted(self.name), NameOf(self.dtype), self.ShapeToString());
      });
  nb::class_<BoundModel>(module, "Model", VisibleToGarbageCollector<BoundModel>())
      .def_prop_ro("inputs", [](const BoundModel& self) { return self.model.inputs(); })
      .def_prop_ro("defaulted_inputs",
                   [](const BoundModel& self) { return self.model.defaulted_inputs(); })
      .def_prop_ro("saved_state",
                   [](const BoundModel& self) {
                     nb::dict state;
                     for (const auto& [output, input] : WithSavedOptions(self.model, {}).state)
                       state[nb::cast(output)] = input;
                     return state;
                   })
      .def_prop_ro("has_only_tensors",
                   [](const BoundModel& self) { return HasOnlyTensors(self.model.graph()); })
      .def_prop_ro("gives_maps",
                   [](const BoundModel& self) {
                     std::vector<bool> maps;
                     for (const auto& spec : self.model.graph().output_specs)
                       maps.push_back(spec && spec->key_dtype);
                     return maps;
                   })
      .def_prop_ro("weight_names", [](const BoundModel& self) { return WeightNames(self.model); })
      .def_prop_ro("output_names",
                   [](const BoundModel& self) { return self.model.output_names(); });
  BindOptimizer(module);
  BindBuilder(module);

  module.def(
      "load_model",
      [](nb::handle path, nb::handle swap_directory, int threads, bool map_weights,
         const std::vector<std::string>& given_inputs) {
        const std::string file = ToPath(path);
        const std::string swap = swap_directory.is_none() ? "" : ToPath(swap_directory);
        const LoadOptions options{threads, map_weights, {given_inputs.begin(), given_inputs.end()}};
        BoundModel loaded{Check(WithoutGil([&] { return LoadModel(file, {}, swap, options); }))};
        Check(RequireTextNames(loaded.model).In(Quoted(file)));
        return loaded;
      },
      "path"_a, "swap_directory"_a = nb::none(), nb::kw_only(), "threads"_a = 1,
      "map_weights"_a = false, "given_inputs"_a = std::vector<std::string>());
  module.def(
      "save_model",
      [](nb::handle path, const BoundModel& model) {
        Check(WithoutGil([&, file = ToPath(path)] { return SaveModel(file, model.model); }));
      },
      "path"_a, "model"_a);
}

}  // namespace greenroom::python
