#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/status.h"
#include "graph/tensor.h"

namespace greenroom {

// Batches that wait for their steps, so that loading data overlaps computing. Each batch holds a
// session's inputs in order. Thread-safe.
class InputQueue {
 public:
  explicit InputQueue(size_t capacity) : capacity_(capacity == 0 ? 1 : capacity) {}

  // Blocks while the queue is full. It fails once the queue is closed, which a run that reads the
  // queue does when it fails.
  Status Push(std::vector<Tensor> batch);

  // Ends the data. Runs use up the waiting batches and then end, with `outcome` if it is an error.
  void Close(Status outcome = {});

  size_t size() const;

 private:
  friend class DataSourceActor;

  struct Next {
    std::optional<std::vector<Tensor>> batch;
    std::optional<Status> end;
  };

  // If there is neither a batch nor an end, `wake`, if set, is called once when there may be one.
  Next Pop(const void* reader, std::function<void()> wake);
  void Forget(const void* reader);
  void WakeReadersLocked();

  const size_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable has_room_;
  std::deque<std::vector<Tensor>> batches_;
  std::optional<Status> end_;
  std::map<const void*, std::function<void()>> readers_;
};

}  // namespace greenroom
