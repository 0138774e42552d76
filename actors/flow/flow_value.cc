#include "actors/flow/flow_value.h"

#include "actors/flow/host_tensors.h"
#include "base/errors.h"

namespace greenroom {
namespace {

Status Mismatch(const FlowValue& value, std::string_view wanted) {
  std::string found = value.index() == 0 ? "an empty optional" : "a sequence";
  if (const auto* const tensor = std::get_if<Tensor>(&value)) found = tensor->type().ToString();
  if (const auto* const away = std::get_if<DeviceTensor>(&value))
    found = away->tensor.type().ToString();
  return InvalidArgument("it is {}, and {} is needed", found, wanted);
}

}  // namespace

Result<Tensor> AsTensor(FlowValue value) {
  if (auto* const tensor = std::get_if<Tensor>(&value)) return std::move(*tensor);
  if (const auto* const away = std::get_if<DeviceTensor>(&value))
    return away->host->Download(away->tensor);
  return Mismatch(value, "a tensor");
}

Result<SharedSequence> AsSequence(FlowValue value) {
  if (auto* const sequence = std::get_if<SharedSequence>(&value)) return std::move(*sequence);
  return Mismatch(value, "a sequence");
}

Result<std::int64_t> AsInteger(const FlowValue& value) {
  const auto* const tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr || tensor->size() != 1 || !IsInteger(tensor->dtype()))
    return Mismatch(value, "one integer");
  return tensor->ToIntegers()[0];
}

Result<bool> AsCondition(const FlowValue& value) {
  const auto* const tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr || tensor->size() != 1 || tensor->dtype() != DType::kBool)
    return Mismatch(value, "one bool");
  return *tensor->data<std::uint8_t>() != 0;
}

Status Insert(Sequence& sequence, size_t position, Tensor tensor) {
  if (!sequence.empty() && sequence.front().dtype() != tensor.dtype()) {
    return InvalidArgument("a sequence of {} cannot hold {}", NameOf(sequence.front().dtype()),
                           tensor.type().ToString());
  }
  if (sequence.size() >= kMaxSequenceLength)
    return InvalidArgument("a sequence grows past the limit of {} tensors", kMaxSequenceLength);
  sequence.insert(sequence.begin() + static_cast<std::ptrdiff_t>(position), std::move(tensor));
  return {};
}

Tensor Pick(const Tensor& tensor, size_t axis, std::int64_t index) {
  Layout layout = tensor.layout().Sliced(axis, index, 1, 1);
  layout.dims.erase(layout.dims.begin() + static_cast<std::ptrdiff_t>(axis));
  layout.strides.erase(layout.strides.begin() + static_cast<std::ptrdiff_t>(axis));
  if (tensor.size() == 0) layout.offset = 0;  // It may have no storage.
  return tensor.View(std::move(layout));
}

}  // namespace greenroom
