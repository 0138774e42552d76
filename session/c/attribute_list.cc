#include "session/c/attribute_list.h"

#include "session/c/arguments.h"
#include "session/c/dlpack_tensors.h"

namespace greenroom::c {
namespace {

template <class T>
Result<Attribute> ReadVector(const GrAttribute& item) {
  GR_ASSIGN(const auto values, Array(static_cast<const T*>(item.value), item.count, "its value"));
  return std::vector<T>(values.begin(), values.end());
}

Result<Attribute> ReadValue(const GrAttribute& item) {
  if (item.kind == GR_INTS) return ReadVector<std::int64_t>(item);
  if (item.kind == GR_FLOATS) return ReadVector<float>(item);
  if (item.value == nullptr) return InvalidArgument("its value is null");
  if (item.kind == GR_INT) return *static_cast<const std::int64_t*>(item.value);
  if (item.kind == GR_FLOAT) return *static_cast<const float*>(item.value);
  if (item.kind == GR_STRING) return std::string(static_cast<const char*>(item.value));
  if (item.kind != GR_TENSOR) return InvalidArgument("{} is not a kind of attribute", item.kind);
  GR_ASSIGN(const Tensor lent, BorrowFromHost(*static_cast<const DLTensor*>(item.value)));
  GR_ASSIGN(Tensor copy, lent.Clone());
  return copy;
}

}  // namespace

Result<Attributes> ReadAttributes(const GrAttribute* first) {
  GR_ASSIGN(const std::vector<GrAttribute> items, ReadList(first, "GrAttribute"));
  Attributes attributes;
  for (const GrAttribute& item : items) {
    if (item.name == nullptr) return InvalidArgument("an attribute has no name");
    Result<Attribute> value = ReadValue(item);
    if (!value.ok()) return value.status().In("attribute " + Quoted(item.name));
    if (!attributes.emplace(item.name, *std::move(value)).second)
      return InvalidArgument("attribute {} is given twice", Quoted(item.name));
  }
  return attributes;
}

AttributeList::AttributeList(const Attributes& attributes) {
  for (const auto& [name, attribute] : attributes) {
    GrAttribute* const last = items_.empty() ? nullptr : &items_.back();
    GrAttribute& item = items_.emplace_back(sizeof(GrAttribute), nullptr, name.c_str());
    if (last != nullptr) last->next = &item;
    const auto set = [&](std::int64_t kind, const void* value, size_t count = 1) {
      item.kind = kind;
      item.value = value;
      item.count = count;
    };
    if (const auto* number = std::get_if<std::int64_t>(&attribute)) set(GR_INT, number);
    if (const auto* number = std::get_if<float>(&attribute)) set(GR_FLOAT, number);
    if (const auto* text = std::get_if<std::string>(&attribute))
      set(GR_STRING, text->c_str(), text->size());
    if (const auto* list = std::get_if<Dims>(&attribute)) set(GR_INTS, list->data(), list->size());
    if (const auto* list = std::get_if<std::vector<float>>(&attribute))
      set(GR_FLOATS, list->data(), list->size());
    if (const auto* tensor = std::get_if<Tensor>(&attribute)) {
      tensors_.push_back(
          Describe(tensor->dtype(), tensor->dims(), &tensor->layout().strides, kHost));
      tensors_.back().data = tensor->data();
      set(GR_TENSOR, &tensors_.back());
    }
  }
}

}  // namespace greenroom::c
