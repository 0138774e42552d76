// Open sizes, for code that builds a graph once for many shapes.
#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>
#include <variant>

#include "base/errors.h"
#include "graph/shape/symbols.h"
#include "python/binding/bindings.h"
#include "python/binding/exceptions.h"

namespace greenroom::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

struct Size {
  std::shared_ptr<Symbols> symbols;
  Dim dim;
};
using Number = std::variant<Size, std::int64_t>;

Dim DimIn(const Symbols& symbols, const Number& number) {
  const Size* const size = std::get_if<Size>(&number);
  if (size == nullptr) return std::get<std::int64_t>(number);
  if (size->symbols.get() != &symbols) Raise(InvalidArgument("the size belongs to another graph"));
  return size->dim;
}

Number Beside(const Size& size, Dim dim) {
  dim = Simplified(dim);
  return dim.is_fixed() ? Number(dim.hint()) : Size{size.symbols, dim};
}

template <class Function>
void DefineArithmetic(nb::class_<Size>& type, const std::string& name, Function function) {
  const auto define = [&](const std::string& method, bool reversed) {
    type.def(
        method.c_str(),
        [=](const Size& self, const Number& other) {
          const Dim dim = DimIn(*self.symbols, other);
          return Beside(self, reversed ? function(dim, self.dim) : function(self.dim, dim));
        },
        "other"_a.noconvert(), nb::is_operator());
  };
  define("__" + name + "__", false);
  define("__r" + name + "__", true);
}

template <class Function>
void DefineComparison(nb::class_<Size>& type, const char* method, Function function) {
  type.def(
      method,
      [=](const Size& self, const Number& other) {
        return function(self.dim, DimIn(*self.symbols, other));
      },
      "other"_a.noconvert(), nb::is_operator());
}

// Any other use makes it the plain integer that it is now, with a guard.
void DefineOnInteger(nb::class_<Size>& type) {
  for (const char* name :
       {"add",      "radd",      "sub", "rsub", "mul",    "rmul",    "truediv", "rtruediv",
        "floordiv", "rfloordiv", "mod", "rmod", "divmod", "rdivmod", "pow",     "rpow",
        "eq",       "ne",        "lt",  "le",   "gt",     "ge"}) {
    const std::string method = Format("__{}__", name);
    const auto apply = [method](const Size& self, nb::handle other) {
      if (nb::isinstance<nb::float_>(other))
        return nb::float_(nb::int_(self.dim.Fix())).attr(method.c_str())(other);
      if (!nb::isinstance<nb::int_>(other) && !nb::isinstance<Size>(other))
        return nb::borrow(nb::not_implemented());
      return nb::int_(self.dim.Fix()).attr(method.c_str())(nb::int_(other));
    };
    type.def(method.c_str(), apply, nb::arg().none(), nb::is_operator());
  }
  for (const char* method : {"__index__", "__int__", "__hash__"})
    type.def(method, [](const Size& self) { return self.dim.Fix(); });
}

// One step of its formula, as an ONNX op and its operands.
std::pair<const char*, Shape> LastStep(const SizeExpr& expr, const std::vector<Dim>& atoms) {
  using enum SizeExpr::Kind;
  switch (expr.kind) {
    case kSymbol:
      return {"", {}};
    case kSum:
      return {"Add", {expr.operands.begin(), expr.operands.end()}};
    case kProduct:
      return {"Mul", {expr.operands.begin(), expr.operands.end()}};
    case kQuotient:
      return {"FloorDiv", {expr.operands.begin(), expr.operands.end()}};
    case kMin:
    case kMax:
      return {expr.kind == kMin ? "Min" : "Max", {expr.operands.begin(), expr.operands.end()}};
    default:
      break;
  }
  Shape first = {expr.terms.begin()->second};
  first.insert(first.end(), atoms.begin(), atoms.end());
  if (expr.terms.size() == 1) return {"Mul", first};
  const Dim term = ElementCount(first);
  return {"Add", {term, Dim(&expr) - term}};
}

nb::tuple Formula(const Size& self) {
  const SizeExpr& expr = *self.dim.expr();
  std::vector<Dim> atoms;
  if (!expr.terms.empty()) {
    for (const std::uint32_t id : expr.terms.begin()->first) atoms.push_back(self.symbols->At(id));
  }
  const auto [op, operands] = LastStep(expr, atoms);
  std::vector<Number> numbers;
  for (const Dim operand : operands)
    numbers.push_back(operand.is_fixed() ? Number(operand.hint()) : Size{self.symbols, operand});
  return nb::make_tuple(op, numbers);
}

void BindSize(nb::module_& module) {
  nb::class_<Size> type(module, "Size");
  DefineArithmetic(type, "add", std::plus());
  DefineArithmetic(type, "sub", std::minus());
  DefineArithmetic(type, "mul", std::multiplies());
  DefineArithmetic(type, "floordiv", std::divides());
  DefineArithmetic(type, "mod", std::modulus());
  DefineArithmetic(type, "min", [](Dim a, Dim b) { return Min(a, b); });
  DefineArithmetic(type, "max", [](Dim a, Dim b) { return Max(a, b); });
  DefineComparison(type, "__eq__", std::equal_to());
  DefineComparison(type, "__ne__", std::not_equal_to());
  DefineComparison(type, "__lt__", std::less());
  DefineComparison(type, "__le__", std::less_equal());
  DefineComparison(type, "__gt__", std::greater());
  DefineComparison(type, "__ge__", std::greater_equal());
  DefineComparison(type, "is_known_as", [](Dim a, Dim b) { return KnownEqual(a, b); });
  DefineOnInteger(type);
  type.def("__neg__", [](const Size& self) { return Beside(self, -self.dim); })
      .def("__abs__", [](const Size& self) { return Beside(self, Max(self.dim, -self.dim)); })
      .def("__bool__", [](const Size& self) { return self.dim != 0; })
      .def("__repr__", [](const Size& self) { return self.symbols->ToString(self.dim); })
      .def_prop_ro("hint", [](const Size& self) { return self.dim.hint(); })
      .def_prop_ro("number", [](const Size& self) { return self.dim.expr()->id; })
      .def("formula", Formula);
}

std::optional<std::vector<Dims>> Evaluate(const Symbols& self, const Dims& values,
                                          const std::vector<std::vector<Number>>& shapes) {
  if (values.size() != self.symbols().size())
    Raise(InvalidArgument("there are {} symbols", self.symbols().size()));
  const std::optional<SizeValues> sizes = self.Evaluate(values);
  if (!sizes) return std::nullopt;
  std::vector<Dims> evaluated;
  for (const std::vector<Number>& shape : shapes) {
    Dims& dims = evaluated.emplace_back();
    for (const Number& size : shape) dims.push_back((*sizes)(DimIn(self, size)));
  }
  return evaluated;
}

}  // namespace

void BindSizes(nb::module_& module) {
  BindSize(module);
  nb::class_<Symbols>(module, "Symbols")
      .def(nb::new_([] { return std::make_shared<Symbols>(); }))
      .def(
          "new",
          [](const std::shared_ptr<Symbols>& self, std::string name, std::int64_t hint,
             std::int64_t lowest, std::int64_t highest) {
            if (hint < lowest || hint > highest)
              Raise(InvalidArgument("{} is not between {} and {}", hint, lowest, highest));
            return Size{self, self->NewSymbol(std::move(name), hint, lowest, highest)};
          },
          "name"_a, "hint"_a, "lowest"_a, "highest"_a)
      .def("evaluate", Evaluate, "values"_a, "shapes"_a);
}

}  // namespace greenroom::python
