#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "device/cuda/context.h"
#include "device/stream.h"

namespace greenroom::cuda {

// Records events, and reuses the driver's handles of those that nobody refers to any more. Waiting
// for one of them sleeps instead of spinning. Thread-safe; its events keep it alive.
class EventPool : public std::enable_shared_from_this<EventPool> {
 public:
  explicit EventPool(std::shared_ptr<Context> context) : context_(std::move(context)) {}
  EventPool(const EventPool&) = delete;
  EventPool& operator=(const EventPool&) = delete;
  ~EventPool();

  // The context must be current, and `stream` must not be capturing.
  Result<std::shared_ptr<Event>> Record(CUstream stream);

  // Null if `event` is not from an EventPool.
  static CUevent HandleOf(const Event& event);

 private:
  class Recorded;

  const std::shared_ptr<Context> context_;
  std::mutex mutex_;
  std::vector<CUevent> idle_;
};

}  // namespace greenroom::cuda
