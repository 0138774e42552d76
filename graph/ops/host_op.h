// What the definitions of ops on strings and maps share. The host runs those between two stages.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/ir/op_context.h"

namespace greenroom {

using HostResults = Result<std::vector<RunValue>>;

inline OpDef HostOp(std::string name, size_t inputs, decltype(OpDef::on_host) run,
                    size_t outputs = 1) {
  return {.name = std::move(name),
          .required_inputs = inputs,
          .max_inputs = inputs,
          .lower = [](OpContext&) { return Unsupported("it runs only in a session"); },
          .kind = OpDef::Kind::kFlow,
          .on_host = std::move(run),
          .host_outputs = outputs};
}

// Null unless the attribute is there and is a T.
template <class T>
const T* FindAttribute(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  return found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
}

template <class T>
T AttributeOr(const Attributes& attributes, std::string_view name, T otherwise) {
  const T* const value = FindAttribute<T>(attributes, name);
  if (value != nullptr) return *value;
  return otherwise;
}

inline Result<Tensor> TensorOf(const RunValue& value, DType dtype) {
  const auto* const tensor = std::get_if<Tensor>(&value);
  GR_REQUIRE(tensor != nullptr && tensor->dtype() == dtype, "it takes a tensor of {}",
             NameOf(dtype));
  return *tensor;
}

inline HostResults OneResult(Result<Tensor> tensor) {
  GR_TRY(tensor.status());
  return std::vector<RunValue>{*std::move(tensor)};
}

}  // namespace greenroom
