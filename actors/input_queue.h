#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/fork_witness.h"
#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// Batches that wait for their steps, so that loading data overlaps computing. Each batch holds a
// session's inputs in order. Thread-safe.
class InputQueue {
 public:
  explicit InputQueue(size_t capacity);
  InputQueue(const InputQueue&) = delete;
  InputQueue& operator=(const InputQueue&) = delete;
  ~InputQueue();

  // Blocks while the queue is full. It fails once the queue is closed, which a run that reads the
  // queue does when it fails.
  Status Push(std::vector<Tensor> batch);

  // Ends the data. Runs use up the waiting batches and then end, with `outcome` if it is an error.
  void Close(Status outcome = {});

  size_t size() const;

 private:
  friend class DataSourceActor;
  friend class RunActor;

  struct Next {
    std::optional<std::vector<Tensor>> batch;
    std::optional<Status> end;
  };

  // If there is neither a batch nor an end, `wake`, if set, is called once when there may be one.
  Next Pop(const void* reader, std::function<void()> wake);
  void Forget(const void* reader);

  struct State;
  const std::unique_ptr<State, DeleteUnlessForked> state_;
};

}  // namespace greenroom
