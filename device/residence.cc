#include "device/residence.h"

#include "base/errors.h"

namespace greenroom {

Residence::Residence(DeviceName name, std::shared_ptr<Device> device)
    : name_(std::move(name)), device_(std::move(device)), allocator_(device_->allocator()) {}

Residence::~Residence() { std::ignore = Close(); }

Status Residence::Enter() {
  const std::scoped_lock lock(mutex_);
  if (closing_) {
    return Unavailable("the graph's memory on {} was released; compile the model again",
                       name_.ToString());
  }
  ++users_;
  return {};
}

void Residence::Leave() {
  const std::scoped_lock lock(mutex_);
  if (--users_ == 0 && closing_) changed_.notify_all();
}

Result<std::byte*> Residence::AllocatePersistent(Bytes size) {
  Block block;
  GR_TRY(allocator_->Allocate({&size, 1}, Lifetime::kPersistent, {}, {&block, 1}));
  const std::scoped_lock lock(mutex_);
  blocks_.push_back(block);
  return block.data;
}

void Residence::AddInterruptHook(std::function<void()> interrupt) {
  const std::scoped_lock lock(mutex_);
  interrupts_.push_back(std::move(interrupt));
}

void Residence::AddWriteBackHook(std::function<Status()> write_back) {
  const std::scoped_lock lock(mutex_);
  write_backs_.push_back(std::move(write_back));
}

void Residence::Drain() {
  const std::scoped_lock closing(close_mutex_);
  std::unique_lock lock(mutex_);
  closing_ = true;
  const auto interrupts = std::exchange(interrupts_, {});
  lock.unlock();
  for (const auto& interrupt : interrupts) interrupt();
  lock.lock();
  changed_.wait(lock, [&] { return users_ == 0; });
  interrupts_.clear();
}

Status Residence::Close() {
  Drain();
  const std::scoped_lock closing(close_mutex_);
  Status status;
  for (const auto& write_back : std::exchange(write_backs_, {}))
    status.Update(CatchExceptions(write_back));
  for (const Block& block : std::exchange(blocks_, {})) status.Update(allocator_->Free(block));
  return status;
}

}  // namespace greenroom
