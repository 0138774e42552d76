#include "device/device_lease.h"

#include "base/errors.h"
#include "base/fork_witness.h"

namespace greenroom {
namespace {

class OwnedBlock {
 public:
  OwnedBlock(std::shared_ptr<Allocator> allocator, const Block& block)
      : allocator_(std::move(allocator)), block_(block) {}
  OwnedBlock(const OwnedBlock&) = delete;
  OwnedBlock& operator=(const OwnedBlock&) = delete;
  ~OwnedBlock() { std::ignore = allocator_->Free(block_); }

 private:
  std::shared_ptr<Allocator> allocator_;
  Block block_;
};

// By it, any pointer into an owned block tells which block that is.
struct BlockDeleter {
  DeleteUnlessForked destroy;
  Block block;

  void operator()(OwnedBlock* owned) const { destroy(owned); }
};

}  // namespace

std::shared_ptr<std::byte> OwnBlock(std::shared_ptr<Allocator> allocator, const Block& block) {
  const std::shared_ptr<void> owner(new OwnedBlock(std::move(allocator), block),
                                    BlockDeleter{DeleteUnlessForked(), block});
  return {owner, block.data};
}

std::optional<Block> BlockOf(const std::shared_ptr<std::byte>& memory) {
  const auto* const owner = std::get_deleter<BlockDeleter>(memory);
  return owner == nullptr ? std::nullopt : std::optional(owner->block);
}

DeviceLease::DeviceLease(DeviceName name, std::shared_ptr<Device> device)
    : name_(std::move(name)), device_(std::move(device)), allocator_(device_->allocator()) {}

DeviceLease::~DeviceLease() { std::ignore = Close(); }

std::shared_ptr<DeviceLease> DeviceLease::WithOtherMemory(
    std::string_view type, std::shared_ptr<Allocator> allocator) const {
  auto other = std::make_shared<DeviceLease>(
      DeviceName{Format("{} memory of {}", type, name_.backend), name_.id}, device_);
  other->allocator_ = std::move(allocator);
  return other;
}

Status DeviceLease::Enter() {
  const std::scoped_lock lock(mutex_);
  if (closing_) {
    return Unavailable("the graph's memory on {} was released; compile the model again",
                       name_.ToString());
  }
  ++users_;
  return {};
}

void DeviceLease::Leave() {
  const std::scoped_lock lock(mutex_);
  if (--users_ == 0 && closing_) changed_.notify_all();
}

Result<std::shared_ptr<std::byte>> DeviceLease::AllocatePersistent(Bytes size) {
  Block block;
  GR_TRY(allocator_->Allocate({&size, 1}, Lifetime::kPersistent, {&block, 1}));
  std::shared_ptr<std::byte> memory = OwnBlock(allocator_, block);
  Hold(memory);
  return memory;
}

void DeviceLease::Hold(std::shared_ptr<std::byte> memory) {
  const std::scoped_lock lock(mutex_);
  held_.push_back(std::move(memory));
}

void DeviceLease::AddInterruptHook(std::function<void()> interrupt) {
  const std::scoped_lock lock(mutex_);
  interrupts_.push_back(std::move(interrupt));
}

void DeviceLease::AddWriteBackHook(std::function<Status()> write_back) {
  const std::scoped_lock lock(mutex_);
  write_backs_.push_back(std::move(write_back));
}

std::vector<std::shared_ptr<std::byte>> DeviceLease::held() {
  const std::scoped_lock lock(mutex_);
  return held_;
}

void DeviceLease::Drain() {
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

Status DeviceLease::Close() {
  Drain();
  const std::scoped_lock closing(close_mutex_);
  Status status;
  for (const auto& write_back : std::exchange(write_backs_, {}))
    status.Update(CatchExceptions(write_back));
  std::vector<std::shared_ptr<std::byte>> freed;  // Once the lock is released.
  const std::scoped_lock lock(mutex_);
  freed.swap(held_);
  return status;
}

}  // namespace greenroom
