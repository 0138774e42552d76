#include "session/eager/op_key.h"

#include <cstring>

#include "session/eager/op_value.h"

namespace greenroom {

OpKey::OpKey(std::string_view op, const DeviceName& device, std::span<const OpTensor> inputs,
             const Attributes& attributes, size_t outputs) {
  AddBytes(op.data(), op.size());
  AddBytes(device.backend.data(), device.backend.size());
  AddWord(outputs << 32 | static_cast<std::uint32_t>(device.id));
  AddWord(inputs.size() << 32 | attributes.size());
  for (const OpTensor& input : inputs) {
    const OpValue* const value = OpValue::Of(input);
    AddWord(value == nullptr ? 0 : value->dims().size() << 8 | static_cast<size_t>(value->dtype()));
    if (value == nullptr) continue;
    for (const std::int64_t size : value->dims()) AddWord(size);
  }
  for (const auto& [name, attribute] : attributes) {
    AddBytes(name.data(), name.size());
    AddAttribute(attribute);
  }
}

void OpKey::AddValues(const Tensor& tensor) {
  AddBytes(tensor.data(), tensor.size() * SizeOf(tensor.dtype()));
}

void OpKey::AddAttribute(const Attribute& attribute) {
  AddWord(attribute.index());
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (std::is_same_v<T, Tensor>) {
          AddWord(static_cast<std::uint64_t>(value.dtype()));
          AddAttribute(value.dims());
          const Result<Tensor> dense = value.Dense();
          if (!dense.ok()) throw std::bad_alloc();
          AddValues(*dense);
        } else if constexpr (std::is_arithmetic_v<T>) {
          AddBytes(&value, sizeof value);
        } else {
          AddBytes(value.data(), value.size() * sizeof(typename T::value_type));
        }
      },
      attribute);
}

void OpKey::AddWord(std::uint64_t word) {
  bytes_.resize(bytes_.size() + sizeof word);
  std::memcpy(bytes_.end() - sizeof word, &word, sizeof word);
}

void OpKey::AddBytes(const void* data, size_t size) {
  AddWord(size);
  bytes_.resize(bytes_.size() + size);
  if (size > 0) std::memcpy(bytes_.end() - size, data, size);
}

}  // namespace greenroom
