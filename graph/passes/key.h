#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "graph/ir/attributes.h"
#include "graph/shape/dim.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// The bytes that two nodes or constants share exactly when they are interchangeable.
class Key {
 public:
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void Add(const T& value) {
    AddBytes(&value, sizeof(T));
  }
  template <class List>
    requires requires(List list) {
      list.data();
      list.begin();
    }
  void AddList(const List& list) {
    Add(list.size());
    AddBytes(list.data(), list.size() * sizeof(*list.data()));
  }
  void Add(const TensorType& type) {
    Add(type.dtype);
    AddList(type.dims);
  }
  void Add(const Tensor& tensor) {
    Add(tensor.type());
    constexpr Bytes kLargestCompared(64);
    const Bytes size = tensor.type().bytes();
    const bool by_value = size <= kLargestCompared && tensor.IsDense();
    Add(by_value);
    if (by_value) {
      AddBytes(tensor.data(), size.count());
    } else {
      Add(reinterpret_cast<std::uintptr_t>(tensor.data()));
      AddList(tensor.layout().strides);
    }
  }
  void Add(const Shape& shape) { AddList(shape); }
  void Add(const std::string& text) { AddList(text); }
  template <class T>
  void Add(const std::vector<T>& list) {
    AddList(list);
  }

  void Add(const Attributes& attributes) {
    Add(attributes.size());
    for (const auto& [name, attribute] : attributes) {
      Add(name);
      Add(attribute.index());
      std::visit([&](const auto& value) { Add(value); }, attribute);
    }
  }

  std::string Take() { return std::move(bytes_); }
  const std::string& bytes() const { return bytes_; }
  void Clear() { bytes_.clear(); }

 private:
  void AddBytes(const void* data, size_t size) {
    if (size > 0) bytes_.append(static_cast<const char*>(data), size);
  }

  std::string bytes_;
};

}  // namespace greenroom
