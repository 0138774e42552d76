#include "session/op_tensor.h"

#include "base/errors.h"
#include "session/eager/op_queue.h"
#include "session/eager/op_value.h"

namespace greenroom {

Status CheckStorage(const Tensor& tensor) {
  GR_TRY(tensor.type().Check());
  if (tensor.data() != nullptr || tensor.size() == 0) return {};
  return InvalidArgument("the tensor has no storage");
}

OpTensor::OpTensor(Tensor tensor, std::string_view device) : value_(std::make_shared<OpValue>()) {
  const Result<DeviceName> name = DeviceName::Parse(device);
  value_->status = name.status();
  value_->data = tensor.data<std::byte>();
  const bool dense = tensor.IsDense();
  value_->lent.emplace(std::move(tensor), name.ok() ? *name : DeviceName{kCpuBackend}, dense);
}

DType OpTensor::dtype() const { return value_->dtype(); }
const Dims& OpTensor::dims() const { return value_->dims(); }
std::string OpTensor::device() const { return value_->device().ToString(); }

Result<Tensor> OpTensor::View() const {
  if (!given()) return InvalidArgument("the tensor stands for an input that is left out");
  return CatchExceptions([&]() -> Result<Tensor> {
    if (value_->lent) {
      GR_TRY(value_->status);
      GR_TRY(CheckStorage(value_->lent->tensor));
      return value_->lent->tensor;
    }
    GR_TRY(value_->kind->witness.Check());
    // An engine drains its ops before it goes.
    if (const std::shared_ptr<OpQueue> queue = value_->kind->queue.lock()) GR_TRY(queue->Drain());
    GR_TRY(value_->status);
    return Tensor(dtype(), Layout::Dense(dims()), {value_, value_->data});
  });
}

Result<Tensor> OpTensor::Read() const {
  GR_ASSIGN(Tensor view, View());
  if (value_->on_host()) return view;
  if (value_->lent) {
    return InvalidArgument("the tensor is the caller's own memory on {}; only results can be read",
                           device());
  }
  return CatchExceptions([&]() -> Result<Tensor> {
    GR_ASSIGN(Tensor copy, Tensor::Allocate(view.type()));
    GR_TRY(value_->kind->accelerator->Download(copy.data(), value_->data, view.type().bytes()));
    return copy;
  });
}

}  // namespace greenroom
