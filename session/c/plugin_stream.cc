#include "session/c/plugin_stream.h"

#include <atomic>
#include <tuple>
#include <utility>
#include <vector>

#include "base/timer.h"
#include "session/c/arguments.h"

namespace greenroom::c {
namespace {

static_assert(static_cast<int>(CopyDirection::kHostToDevice) == GR_HOST_TO_DEVICE &&
              static_cast<int>(CopyDirection::kDeviceToHost) == GR_DEVICE_TO_HOST &&
              static_cast<int>(CopyDirection::kDeviceToDevice) == GR_DEVICE_TO_DEVICE);

// One that was not queued has no handle, and is complete from the start.
class PluginEvent final : public Event {
 public:
  PluginEvent(std::shared_ptr<const PluginDevice> device, void* handle, bool queued)
      : device_(std::move(device)), handle_(handle), queued_(queued), complete_(!queued) {}
  PluginEvent(const PluginEvent&) = delete;
  PluginEvent& operator=(const PluginEvent&) = delete;
  ~PluginEvent() override {
    if (queued_) device_->table->free_event(device_->handle, handle_);
  }

  const PluginDevice* device() const { return device_.get(); }
  void* handle() const { return handle_; }

  // For its stream's thread, once.
  Status Finish() {
    Status status = CallbackStatus(device_->table->finish_event(device_->handle, handle_));
    complete_ = true;
    complete_.notify_all();
    return status;
  }

  bool IsComplete() const override { return complete_; }
  // Errors of the work are for WhenComplete to report.
  Status Wait() const override {
    complete_.wait(false);
    return {};
  }

 private:
  const std::shared_ptr<const PluginDevice> device_;
  void* const handle_;
  const bool queued_;
  std::atomic<bool> complete_;
};

class PluginStream final : public Stream {
 public:
  PluginStream(std::shared_ptr<const PluginDevice> device, void* handle)
      : device_(std::move(device)), table_(*device_->table), handle_(handle) {}
  PluginStream(const PluginStream&) = delete;
  PluginStream& operator=(const PluginStream&) = delete;
  ~PluginStream() override {
    if (synchronous()) return;
    std::ignore = Synchronize(*this);
    table_.free_stream(device_->handle, handle_);
  }

  bool synchronous() const override { return table_.create_stream == nullptr; }
  void* handle() const override { return handle_; }

  Status Copy(void* to, const void* from, Bytes size, CopyDirection direction) override {
    if (size.empty()) return {};
    return CallbackStatus(table_.copy(device_->handle, handle_, to, from, size.count(),
                                      static_cast<std::int32_t>(direction)));
  }

  Result<std::shared_ptr<Event>> Record() override {
    if (synchronous()) return std::make_shared<PluginEvent>(device_, nullptr, /*queued=*/false);
    void* handle = nullptr;
    GR_TRY(CallbackStatus(table_.record_event(device_->handle, handle_, &handle)));
    auto event = std::make_shared<PluginEvent>(device_, handle, /*queued=*/true);
    Later([this, event, awaited = std::exchange(awaited_, {})] { error_.Update(event->Finish()); });
    return event;
  }

  Status Wait(const std::shared_ptr<Event>& event) override {
    if (event->IsComplete()) return {};
    const auto* const ours = dynamic_cast<const PluginEvent*>(event.get());
    if (ours == nullptr || ours->device() != device_.get()) return event->Wait();
    awaited_.push_back(event);
    return CallbackStatus(table_.wait_event(device_->handle, handle_, ours->handle()));
  }

  void WhenComplete(std::function<void(Status)> done) override {
    if (synchronous()) return done({});
    Later([this, recorded = Record().status(), done = std::move(done)] {
      error_.Update(recorded);
      done(std::exchange(error_, {}));
    });
  }

 private:
  // Alarms for one time ring in the order of their setting.
  void Later(std::function<void()> action) { thread_.Set({}, std::move(action)); }

  const std::shared_ptr<const PluginDevice> device_;
  const GrBackend& table_;
  void* const handle_;
  std::vector<std::shared_ptr<Event>> awaited_;  // Kept until the work behind them has ended.
  Status error_;                                 // For `thread_` alone.
  Timer thread_;                                 // Last, because its actions use the other members.
};

}  // namespace

Result<std::unique_ptr<Stream>> MakePluginStream(
    const std::shared_ptr<const PluginDevice>& device) {
  void* handle = nullptr;
  if (device->table->create_stream != nullptr)
    GR_TRY(CallbackStatus(device->table->create_stream(device->handle, &handle)));
  return std::make_unique<PluginStream>(device, handle);
}

}  // namespace greenroom::c
