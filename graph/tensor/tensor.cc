#include "graph/tensor/tensor.h"

#include <cstdlib>
#include <cstring>

#include "base/errors.h"
#include "graph/kernel_ops/storage_types.h"
#include "graph/tensor/element.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom {
namespace {

Layout FromFirstElement(const Layout& layout) { return {layout.dims, layout.strides}; }

template <class To>
std::vector<To> Converted(const Tensor& tensor) {
  std::vector<To> result(tensor.size());
  const Layout layout = FromFirstElement(tensor.layout());
  const bool dense = layout.IsDense();
  const std::byte* const first = tensor.data<std::byte>();
  if (IsStorageType(tensor.dtype())) {
    for (std::int64_t i = 0; i < std::ssize(result); ++i) {
      const auto code = std::to_integer<std::uint8_t>(first[dense ? i : layout.PositionOf(i)]);
      result[i] = Convert<To>(Decode(code, tensor.dtype()));
    }
    return result;
  }
  VisitElementType(tensor.dtype(), [&]<class T>(T element) {
    for (std::int64_t i = 0; i < std::ssize(result); ++i) {
      const std::int64_t position = dense ? i : layout.PositionOf(i);
      std::memcpy(&element, first + position * std::int64_t{sizeof(T)}, sizeof(T));
      result[i] = Convert<To>(element);
    }
  });
  return result;
}

}  // namespace

Result<Tensor> Tensor::Allocate(const TensorType& type) {
  GR_TRY(type.Check());
  if (type.dtype == DType::kString)
    return FromStrings(type.dims, std::vector<std::string>(ElementCount(type.dims)));
  constexpr Bytes kAlignment(64);
  const Bytes size = std::max(type.bytes(), kAlignment).RoundedUpTo(kAlignment);
  void* const memory = std::aligned_alloc(kAlignment.count(), size.count());
  if (memory == nullptr) {
    return OutOfMemory("the host has no {} for a tensor of {}", size.ToString(), type.ToString());
  }
  return Tensor(type.dtype, Layout::Dense(type.dims), std::shared_ptr<void>(memory, std::free));
}

Result<Tensor> Tensor::FromBytes(const TensorType& type, std::span<const std::byte> bytes) {
  GR_TRY(type.Check());
  if (type.dtype == DType::kString) return InvalidArgument("strings cannot be given as bytes");
  if (Bytes(bytes.size()) != type.bytes()) {
    return InvalidArgument("{} has {} bytes, and {} were given", type.ToString(),
                           type.bytes().count(), bytes.size());
  }
  GR_ASSIGN(Tensor tensor, Allocate(type));
  if (!bytes.empty()) std::memcpy(tensor.data(), bytes.data(), bytes.size());
  return tensor;
}

Result<Tensor> Tensor::FromStrings(const Dims& dims, std::vector<std::string> values) {
  const TensorType type{DType::kString, dims};
  GR_TRY(type.Check());
  if (std::ssize(values) != ElementCount(dims)) {
    return InvalidArgument("{} has {} elements, and {} were given", type.ToString(),
                           ElementCount(dims), values.size());
  }
  struct Strings {
    std::vector<std::string> values;
    std::vector<const std::string*> elements;
  };
  const auto owner = std::make_shared<Strings>(std::move(values));
  owner->elements.reserve(owner->values.size());
  for (const std::string& value : owner->values) owner->elements.push_back(&value);
  return Tensor(DType::kString, Layout::Dense(dims),
                {owner, static_cast<void*>(owner->elements.data())});
}

Tensor Tensor::Scalar(double value, DType dtype) {
  if (dtype == DType::kString) return *FromStrings({}, {""});
  if (IsStorageType(dtype)) value = Encode(value, dtype);
  return VisitElementType(dtype, [&]<class T>(T) {
    return Tensor(dtype, Layout(), std::make_shared<T>(Convert<T>(value)));
  });
}

Result<Tensor> Tensor::Clone() const {
  if (dtype_ == DType::kString) return FromStrings(dims(), ToStrings());
  GR_ASSIGN(Tensor copy, Allocate(type()));
  StridedCopy(layout_, copy.layout_, SizeOf(dtype_)).Run(storage_.get(), copy.data());
  return copy;
}

bool Tensor::IsDense() const {
  return layout_.IsDense() &&
         (reinterpret_cast<std::uintptr_t>(data()) & (SizeOf(dtype_) - 1)) == 0;
}

Result<Tensor> Tensor::Dense() const { return IsDense() ? *this : Clone(); }

std::vector<double> Tensor::ToDoubles() const { return Converted<double>(*this); }
std::vector<std::int64_t> Tensor::ToIntegers() const { return Converted<std::int64_t>(*this); }

std::vector<std::string> Tensor::ToStrings() const {
  std::vector<std::string> strings;
  const Layout layout = FromFirstElement(layout_);
  for (std::int64_t i = 0; dtype_ == DType::kString && i < size(); ++i)
    strings.push_back(*data<const std::string*>()[layout.PositionOf(i)]);
  return strings;
}

}  // namespace greenroom
