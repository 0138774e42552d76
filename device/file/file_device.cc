#include "device/file/file_device.h"

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <future>
#include <thread>

#include "base/errors.h"
#include "device/file/swap_files.h"
#include "memory/caching_pool.h"

namespace greenroom {
namespace {

class IoEvent final : public Event {
 public:
  explicit IoEvent(std::shared_future<Status> outcome) : outcome_(std::move(outcome)) {}
  bool IsComplete() const override {
    return outcome_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  Status Wait() const override { return outcome_.get(); }

 private:
  std::shared_future<Status> outcome_;
};

// An error passes through events to the streams that wait for them, so that nobody takes for good
// what was read back after a write that failed.
class IoStream final : public Stream {
 public:
  explicit IoStream(const SwapFiles& files) : files_(files) {}
  ~IoStream() override { Queue(nullptr); }

  bool synchronous() const override { return false; }
  Status Copy(void* to, const void* from, Bytes size, CopyDirection /*direction*/) override {
    Queue([=, this] { return error_.ok() ? files_.Copy(to, from, size) : Status(); });
    return {};
  }
  Result<std::shared_ptr<Event>> Record() override {
    const auto outcome = std::make_shared<std::promise<Status>>();
    auto event = std::make_shared<IoEvent>(outcome->get_future());
    Queue([this, outcome] {
      outcome->set_value(error_);
      return Status();
    });
    return event;
  }
  Status Wait(const std::shared_ptr<Event>& event) override {
    Queue([event] { return event->Wait(); });
    return {};
  }
  void WhenComplete(std::function<void(Status)> done) override {
    Queue([this, done = std::move(done)] {
      done(std::exchange(error_, {}));
      return Status();
    });
  }

 private:
  void Queue(std::function<Status()> work) {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(work));
    queued_.notify_one();
  }

  void Serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      queued_.wait(lock, [&] { return !queue_.empty(); });
      const std::function<Status()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      if (!work) return;
      error_.Update(CatchExceptions(work));
    }
  }

  const SwapFiles& files_;
  std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<std::function<Status()>> queue_;
  Status error_;  // The thread's.
  std::jthread thread_{[this] { Serve(); }};
};

class FileDevice final : public Device {
 public:
  explicit FileDevice(std::unique_ptr<SwapFiles> files)
      : files_(*files),
        pool_(std::make_shared<CachingPool>(std::move(files), Bytes::Unlimited())) {}

  DeviceInfo info() const override {
    return {.description = "swap files", .host_accessible = false};
  }
  std::shared_ptr<Allocator> allocator() const override { return pool_; }
  // A disk that is too small says so when a file is made.
  Result<Bytes> AvailableMemory() const override { return Bytes::Unlimited(); }
  Result<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<IoStream>(files_);
  }
  bool Supports(const Graph& /*graph*/, const Node& /*node*/) const override { return false; }
  Result<BuiltKernel> BuildKernel(const KernelRequest& /*request*/) override {
    return Unsupported("swap files run no kernels");
  }

 private:
  const SwapFiles& files_;  // The pool owns them.
  const std::shared_ptr<Allocator> pool_;
};

}  // namespace

Result<std::shared_ptr<Device>> MakeFileDevice(const std::string& folder) {
  // The host may change its working directory later.
  auto files = std::make_unique<SwapFiles>(std::filesystem::absolute(folder));
  std::byte* const probe = files->Acquire(files->granularity());
  if (probe == nullptr) return InvalidArgument("{}", files->health().message());
  files->Release(probe, files->granularity());
  return std::make_shared<FileDevice>(std::move(files));
}

}  // namespace greenroom
