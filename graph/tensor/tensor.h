#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/tensor/layout.h"
#include "graph/tensor/tensor_type.h"

namespace greenroom {

// A typed, strided array in host memory. Copies and views share their elements and keep them alive.
class Tensor {
 public:
  // An empty float32 vector.
  Tensor() = default;

  // Uses memory that the caller has, without copying. `storage` must cover `layout`; give it a
  // deleter that does nothing to lend the memory instead.
  Tensor(DType dtype, Layout layout, std::shared_ptr<void> storage)
      : dtype_(dtype), layout_(std::move(layout)), storage_(std::move(storage)) {}

  // Dense, with unspecified contents.
  static Result<Tensor> Allocate(const TensorType& type);

  // A dense copy of `values`.
  template <class T>
  static Result<Tensor> From(const Dims& dims, const std::vector<T>& values) {
    return FromBytes({DTypeOf<T>(), dims}, std::as_bytes(std::span(values)));
  }
  static Result<Tensor> FromBytes(const TensorType& type, std::span<const std::byte> bytes);
  // Each element is a `const std::string*`, into strings that the tensor owns.
  static Result<Tensor> FromStrings(const Dims& dims, std::vector<std::string> values);
  static Tensor Scalar(double value, DType dtype = DType::kFloat32);

  DType dtype() const { return dtype_; }
  const Dims& dims() const { return layout_.dims; }
  const Layout& layout() const { return layout_; }
  TensorType type() const { return {dtype_, layout_.dims}; }
  std::int64_t size() const { return ElementCount(layout_.dims); }
  const std::shared_ptr<void>& storage() const { return storage_; }

  // The first element.
  template <class T = void>
  T* data() const {
    const std::int64_t offset = layout_.offset * static_cast<std::int64_t>(SizeOf(dtype_));
    return reinterpret_cast<T*>(static_cast<std::byte*>(storage_.get()) + offset);
  }

  // The same storage through `layout`, which is derived from layout().
  Tensor View(Layout layout) const { return {dtype_, std::move(layout), storage_}; }

  // A dense copy, with strings of its own if it has any.
  Result<Tensor> Clone() const;
  // This tensor if it is dense and aligned for its type, and otherwise a copy that is.
  Result<Tensor> Dense() const;
  bool IsDense() const;

  // The elements in row-major order, converted.
  std::vector<double> ToDoubles() const;
  std::vector<std::int64_t> ToIntegers() const;
  std::vector<std::string> ToStrings() const;  // Empty unless it is a tensor of strings.

 private:
  DType dtype_ = DType::kFloat32;
  Layout layout_{{0}, {1}};
  std::shared_ptr<void> storage_;
};

}  // namespace greenroom
