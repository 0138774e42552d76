#pragma once

#include <limits>

#include "actors/run/executor.h"
#include "actors/step/step_state.h"
#include "actors/system/message.h"

namespace greenroom {

// Counts a run's steps, and starts the next one or ends the run.
class LoopCountActor final : public Actor {
 public:
  explicit LoopCountActor(StepState& step) : step_(step) {}

  void Receive(const Message& /*message*/) override {
    Run& run = *step_.run;
    const std::int64_t wanted =
        run.options.steps.value_or(std::numeric_limits<std::int64_t>::max());
    if (run.failed() || ++run.steps_done >= wanted) return step_.executor.Finish(step_);
    step_.Send(step_.data_source, Message::Kind::kStart);
  }

 private:
  StepState& step_;
};

}  // namespace greenroom
