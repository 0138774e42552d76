// Single ops, for an eager mode.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/errors.h"
#include "python/binding/array.h"
#include "python/binding/bound_engine.h"
#include "python/binding/exceptions.h"
#include "python/binding/graph_binding.h"

namespace greenroom::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

struct Operands {
  std::vector<OpTensor> tensors;
  std::vector<Array> lent;  // Python may change or free these as soon as the call returns.
};

Status Append(nb::handle input, Operands& operands) {
  if (OpTensor* result = nullptr; nb::try_cast(input, result, /*convert=*/false)) {
    operands.tensors.push_back(result != nullptr ? *result : OpTensor());
  } else if (input.is_none()) {
    operands.tensors.emplace_back();
  } else {
    GR_ASSIGN(Array array, Import(input));
    if (array.stream) return Unsupported("a single op cannot wait for another library's stream");
    operands.tensors.emplace_back(std::move(array.tensor), MemoryName(array.device));
    operands.lent.push_back(std::move(array));
  }
  return {};
}

Operands ToOperands(nb::handle inputs) {
  const size_t count = nb::len(inputs);
  Operands operands;
  operands.tensors.reserve(count);
  // By index, because making an iterator costs a twentieth of a small op.
  for (size_t i = 0; i < count; ++i) {
    if (const Status status = Append(inputs[i], operands); !status.ok())
      Raise(status.In(Format("input {}", i)));
  }
  return operands;
}

std::vector<OpTensor> RunOp(const BoundEngine& self, std::string_view op, nb::handle inputs,
                            nb::handle attributes, size_t outputs, std::string_view device) {
  Operands operands = ToOperands(inputs);
  const Attributes converted = ToAttributes(attributes);
  const OpOptions options{outputs, std::string(device), /*wait=*/!operands.lent.empty()};
  return Check(WithoutGil(
      [&] { return self.engine->RunOp(op, std::move(operands.tensors), converted, options); }));
}

nb::list BuildOp(const BoundEngine& self, std::string_view op, nb::handle inputs,
                 nb::handle attributes, size_t outputs, std::string_view device) {
  const Operands operands = ToOperands(inputs);
  const Attributes converted = ToAttributes(attributes);
  const OpOptions options{outputs, std::string(device)};
  nb::list types;
  for (const TensorType& type : Check(WithoutGil(
           [&] { return self.engine->BuildOp(op, operands.tensors, converted, options); })))
    types.append(nb::make_tuple(NameOf(type.dtype), ToTuple(type.dims)));
  return types;
}

nb::object View(const OpTensor& self) {
  return nb::cast(Array{Check(WithoutGil([&] { return self.View(); })), MemoryOf(self.device())});
}

}  // namespace

void BindSingleOps(nb::module_& module, nb::class_<BoundEngine>& engine) {
  nb::class_<OpTensor>(module, "OpTensor")
      .def_prop_ro("dtype", [](const OpTensor& self) { return NameOf(self.dtype()); })
      .def_prop_ro("shape", [](const OpTensor& self) { return ToTuple(self.dims()); })
      .def_prop_ro("device", &OpTensor::device)
      .def("numpy",
           [](const OpTensor& self) {
             return nb::cast(Array{Check(WithoutGil([&] { return self.Read(); }))}).attr("numpy")();
           })
      .def("__dlpack__",
           [](const OpTensor& self, const nb::kwargs& options) {
             return View(self).attr("__dlpack__")(**options);
           })
      .def("__dlpack_device__", [](const OpTensor& self) {
        const DLDevice memory = MemoryOf(self.device());
        return std::pair<int, int>(memory.device_type, memory.device_id);
      });

  const auto define = [&](const char* name, auto* function) {
    engine.def(name, function, "op"_a, "inputs"_a, "attributes"_a = nb::none(), "outputs"_a = 1,
               "device"_a = "");
  };
  define("run_op", RunOp);
  define("build_op", BuildOp);
  engine
      .def("drain_ops",
           [](const BoundEngine& self) {
             Check(WithoutGil([&] { return self.engine->DrainOps(); }));
           })
      .def("op_stats", [](const BoundEngine& self) {
        const OpStats stats = WithoutGil([&] { return self.engine->op_stats(); });
        nb::dict counts;
        counts["hits"] = stats.hits;
        counts["misses"] = stats.misses;
        counts["cached"] = stats.cached;
        counts["queued"] = stats.queued;
        return counts;
      });
}

}  // namespace greenroom::python
