#include "device/cuda/fault_watch.h"

#include <cstring>
#include <tuple>

#include "base/errors.h"
#include "device/cuda/device_code/elementwise_parameters.h"

namespace greenroom::cuda {

FaultWatch::~FaultWatch() {
  if (block_.data != nullptr) std::ignore = pinned_.blocks()->Free(block_);
}

Status FaultWatch::Prepare() {
  if (block_.data == nullptr) {
    GR_ASSIGN(block_, pinned_.Allocate(Bytes(sizeof(IndexFault))));
    std::memset(block_.data, 0, sizeof(IndexFault));
  }
  if (on_device_ == nullptr) {
    CUdeviceptr address = 0;
    GR_TRY(context_.Check(context_.api().cuMemHostGetDevicePointer(&address, block_.data, 0),
                          "cuMemHostGetDevicePointer"));
    on_device_ = reinterpret_cast<IndexFault*>(AsPointer(address));
  }
  if (fenced_ == closed_) return {};
  std::unique_lock lock(mutex_);
  const bool unread = collected_ < closed_;
  lock.unlock();
  if (unread) GR_TRY(jobs_.Queue([this, batch = closed_] { Collect(batch); }));
  fenced_ = closed_;
  return {};
}

void FaultWatch::Collect(std::uint64_t batch) {
  const std::scoped_lock lock(mutex_);
  if (collected_ >= batch) return;
  collected_ = batch;
  std::memcpy(&findings_.emplace_back(), block_.data, sizeof(IndexFault));
  std::memset(block_.data, 0, sizeof(IndexFault));
}

Status FaultWatch::Take(std::uint64_t batch) {
  Collect(batch);
  const std::scoped_lock lock(mutex_);
  const IndexFault fault = findings_.front();
  findings_.pop_front();
  if (fault.raised == 0) return {};
  if (fault.raised == kDividedByZero) return Failed("integer division by zero");
  return Failed("index {} is out of range for an axis of size {}", fault.index, fault.size);
}

}  // namespace greenroom::cuda
