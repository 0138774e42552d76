#pragma once

#include "actors/step/step_state.h"
#include "actors/system/message.h"

namespace greenroom {

// Ends each step: it hands the outputs over without a copy, as tensors that give their memory back
// to the pool when the caller drops them.
class OutputActor final : public Actor {
 public:
  explicit OutputActor(StepState& step) : step_(step) {}

  void Receive(const Message& message) override;

 private:
  Status HandOver();
  Tensor Take(size_t i);
  // Copies into the run's own buffers what kernels could not write there.
  Status Deliver();

  StepState& step_;
};

}  // namespace greenroom
