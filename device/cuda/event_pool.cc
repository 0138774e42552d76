#include "device/cuda/event_pool.h"

#include <tuple>

namespace greenroom::cuda {

class EventPool::Recorded final : public Event {
 public:
  Recorded(std::shared_ptr<EventPool> pool, CUevent handle)
      : pool_(std::move(pool)), handle_(handle) {}
  Recorded(const Recorded&) = delete;
  Recorded& operator=(const Recorded&) = delete;
  // A stream's wait binds to the record before it, so the handle may be recorded again at once.
  ~Recorded() override {
    const std::scoped_lock lock(pool_->mutex_);
    pool_->idle_.push_back(handle_);
  }

  CUevent handle() const { return handle_; }

  bool IsComplete() const override {
    Context& context = *pool_->context_;
    const Context::Scope scope(context);
    const CUresult result = context.api().cuEventQuery(handle_);
    if (result == CUDA_ERROR_NOT_READY) return false;
    // An error that leaves the context alive says nothing of the work.
    return context.Check(result, "cuEventQuery").ok() || !context.health().ok();
  }

  Status Wait() const override {
    Context& context = *pool_->context_;
    const Context::Scope scope(context);
    return context.CheckWait(context.api().cuEventSynchronize(handle_), "cuEventSynchronize");
  }

 private:
  const std::shared_ptr<EventPool> pool_;
  CUevent handle_;
};

EventPool::~EventPool() {
  const Context::Scope scope(*context_);
  for (CUevent handle : idle_) context_->api().cuEventDestroy(handle);
}

Result<std::shared_ptr<Event>> EventPool::Record(CUstream stream) {
  const Api& api = context_->api();
  CUevent handle = nullptr;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    handle = idle_.back();
    idle_.pop_back();
  }
  if (handle == nullptr) {
    const CUresult created =
        api.cuEventCreate(&handle, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
    if (created != CUDA_SUCCESS) return context_->Check(created, "cuEventCreate");
  }
  auto event = std::make_shared<Recorded>(shared_from_this(), handle);
  GR_TRY(context_->Check(api.cuEventRecord(handle, stream), "cuEventRecord"));
  return event;
}

CUevent EventPool::HandleOf(const Event& event) {
  const auto* const recorded = dynamic_cast<const Recorded*>(&event);
  return recorded == nullptr ? nullptr : recorded->handle();
}

}  // namespace greenroom::cuda
