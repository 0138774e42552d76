// The tensors that control flow itself makes. They come from the host's pool, and so count against
// its budget.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "device/device_lease.h"
#include "graph/ir/model.h"
#include "graph/tensor/copy_elements.h"
#include "graph/tensor/tensor.h"
#include "memory/pool/allocator.h"

namespace greenroom {

// Thread-safe.
class HostTensors {
 public:
  // `make_room` is called when the pool is full, and returns whether it freed anything.
  HostTensors(std::shared_ptr<Allocator> pool, std::shared_ptr<DeviceLease> device,
              std::function<bool()> make_room)
      : pool_(std::move(pool)),
        device_(std::move(device)),
        make_room_(std::move(make_room)),
        is_limited_(pool_->stats().limit != Bytes::Unlimited()) {}

  bool is_limited() const { return is_limited_; }

  Result<Tensor> Allocate(const TensorType& type) const;
  Result<Tensor> Clone(const Tensor& tensor) const;
  Result<Tensor> Dense(Tensor tensor) const;
  // For a dense one on the device, whose work is complete. It waits for the copy.
  Result<Tensor> Download(const Tensor& tensor) const;

 private:
  std::shared_ptr<Allocator> pool_;
  std::shared_ptr<DeviceLease> device_;
  std::function<bool()> make_room_;
  bool is_limited_;
  mutable std::mutex downloading_;
  mutable std::unique_ptr<Stream> stream_;
};

// Tensors of one type along a new first axis, in a buffer that doubles as it fills. Not
// thread-safe.
class TensorStack {
 public:
  // It takes room for `least` tensors at once, and never for more than `most`.
  TensorStack(const HostTensors& host, std::int64_t least, std::int64_t most)
      : host_(&host), least_(least), most_(most) {}

  Status Push(const Tensor& tensor);
  void PushZeros(std::int64_t count) { zeros_ += count; }
  // With no tensor pushed, their type is `declared`, with 0 for what that leaves open.
  Result<Tensor> Take(const std::optional<InputSpec>& declared) &&;

 private:
  // Makes room for the zeros and `more` tensors, and writes the zeros.
  Status Grow(std::int64_t more);
  Tensor Filled() const;

  const HostTensors* host_;
  std::int64_t least_;
  std::int64_t most_;
  std::optional<TensorType> item_;
  Tensor buffer_;
  std::int64_t capacity_ = -1;
  std::int64_t count_ = 0;
  std::int64_t zeros_ = 0;  // They follow the first `count_`.
};

}  // namespace greenroom
