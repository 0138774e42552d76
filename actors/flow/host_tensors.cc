#include "actors/flow/host_tensors.h"

#include <algorithm>
#include <cstring>

#include "actors/flow/flow_value.h"
#include "device/device_lease.h"
#include "graph/ir/op_context.h"

namespace greenroom {

Result<Tensor> HostTensors::Allocate(const TensorType& type) const {
  GR_TRY(type.Check());
  if (type.dtype == DType::kString) return Unsupported("it does not join tensors of strings");
  const Bytes size = type.bytes();
  if (size.empty()) return Tensor::Allocate(type);
  Block block;
  const auto allocate = [&] {
    return pool_->Allocate({&size, 1}, Lifetime::kTransient, {&block, 1});
  };
  Status granted = allocate();
  if (granted.code() == StatusCode::kOutOfMemory && make_room_()) granted = allocate();
  if (!granted.ok()) return granted.In(type.ToString());
  return Tensor(type.dtype, Layout::Dense(type.dims), OwnBlock(pool_, block));
}

Result<Tensor> HostTensors::Clone(const Tensor& tensor) const {
  if (tensor.dtype() == DType::kString) return tensor.Clone();
  GR_ASSIGN(Tensor copy, Allocate(tensor.type()));
  CopyElements(copy, tensor);
  return copy;
}

Result<Tensor> HostTensors::Dense(Tensor tensor) const {
  if (tensor.IsDense()) return tensor;
  return Clone(tensor);
}

Result<Tensor> HostTensors::Download(const Tensor& tensor) const {
  GR_ASSIGN(Tensor copy, Allocate(tensor.type()));
  const std::scoped_lock lock(downloading_);
  if (stream_ == nullptr) {
    GR_ASSIGN(stream_, device_->device().CreateStream());
  }
  Status status = stream_->Copy(copy.data(), tensor.data(), tensor.type().bytes(),
                                CopyDirection::kDeviceToHost);
  status.Update(Synchronize(*stream_));
  GR_TRY(status);
  return copy;
}

Status TensorStack::Push(const Tensor& tensor) {
  if (!item_) item_ = tensor.type();
  if (tensor.dtype() != item_->dtype || tensor.dims() != item_->dims) {
    return InvalidArgument("it is {}, and was {} before", tensor.type().ToString(),
                           item_->ToString());
  }
  GR_TRY(Grow(1));
  CopyElements(Pick(buffer_, 0, count_++), tensor);
  return {};
}

Result<Tensor> TensorStack::Take(const std::optional<InputSpec>& declared) && {
  if (!item_) {
    item_ = declared ? TensorType{declared->dtype, declared->dims} : TensorType();
    std::ranges::replace(item_->dims, InputSpec::kUnknown, 0);
  }
  GR_TRY(Grow(0));
  // The caller may keep it for long.
  return capacity_ - count_ > count_ / 8 ? host_->Clone(Filled()) : Filled();
}

Status TensorStack::Grow(std::int64_t more) {
  if (const std::int64_t needed = count_ + zeros_ + more; needed > capacity_) {
    const std::int64_t capacity = std::max({needed, least_, std::min(capacity_, most_ / 2) * 2});
    GR_ASSIGN(const Tensor larger,
              host_->Allocate({item_->dtype, Concatenated({capacity}, item_->dims)}));
    if (count_ > 0) CopyElements(larger.View(larger.layout().Sliced(0, 0, count_, 1)), Filled());
    buffer_ = larger;
    capacity_ = capacity;
  }
  if (zeros_ > 0 && buffer_.size() > 0)
    std::memset(Pick(buffer_, 0, count_).data(), 0, zeros_ * item_->bytes().count());
  count_ += std::exchange(zeros_, 0);
  return {};
}

Tensor TensorStack::Filled() const {
  return buffer_.View(Layout::Dense(Concatenated({count_}, item_->dims)));
}

}  // namespace greenroom
