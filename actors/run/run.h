#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "actors/input_queue.h"
#include "actors/run/run_options.h"
#include "base/timer.h"
#include "graph/tensor/run_value.h"

namespace greenroom {

struct Sizes;

inline Status Cancelled() { return {StatusCode::kCancelled, "the run was cancelled"}; }

// One call of Session::Run or RunAsync: what was asked, and how it went.
class Run {
 public:
  Run(std::vector<Tensor> inputs, std::shared_ptr<InputQueue> queue, RunOptions options)
      : inputs(std::move(inputs)), queue(std::move(queue)), options(std::move(options)) {}

  // These are thread-safe. The first error stands.
  bool failed() const { return failed_.load(std::memory_order_acquire); }
  Status status() const;
  void Fail(Status error);
  // Adds a remark to the error, if there is one.
  void Annotate(std::string_view remark);
  // As Fail, from outside the actors: it also rouses whatever the run is waiting in.
  void Abort(Status error);

  // A step calls this before its first write to a variable, and writes only if it returns true.
  // From then on an Abort is put off, so that the step is applied whole.
  bool BeginUpdates();
  // Ends that, and returns whether the step had begun its updates. An Abort that was put off fails
  // the run now, if it has `more_steps`.
  bool EndUpdates(bool more_steps);

  // What Abort calls, once. After Detach returns, it is not running and will not run.
  void Attach(std::function<void()> rouse);
  void Detach();

  std::vector<Tensor> inputs;  // The current step's.
  const std::shared_ptr<InputQueue> queue;
  RunOptions options;
  std::shared_ptr<const Sizes> sizes;  // Null if the program's are fixed.
  // For a run that is a part of another: whose waiting caller works on it, and what hears of its
  // end.
  const void* owner = this;
  std::function<void()> on_done;
  // In the place of `inputs` and then of `outputs`, for a run with sequences and optionals.
  std::optional<std::vector<RunValue>> values;

  // An output that begins with the bytes of an input, and is written there if it is longer and
  // fits.
  struct Growing {
    size_t output;
    std::shared_ptr<void> memory;
    Bytes filled;
    Bytes capacity;
  };
  std::vector<Growing> growing;

  // For a stage of a model, if its program has its ports on the device: which inputs are there, and
  // afterwards which outputs. Small ones go to the host, which is likely to read them.
  std::optional<std::vector<bool>> on_device;

  // The actors' until `done` is set, and the caller's afterwards.
  std::int64_t steps_done = 0;
  std::vector<Tensor> outputs;
  Status outcome;
  std::atomic<bool> done = false;
  std::atomic<bool> queued = false;  // The completion event is recorded, or the run is done.

  // The Executor's.
  std::optional<Timer::Alarm> alarm;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel;

 private:
  std::atomic<bool> failed_ = false;
  mutable std::mutex status_mutex_;
  Status status_;
  bool updating_ = false;
  Status postponed_;
  std::mutex rouse_mutex_;
  std::function<void()> rouse_;
};

}  // namespace greenroom
