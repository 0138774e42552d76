#pragma once

#include <optional>
#include <vector>

#include "actors/step/step_state.h"
#include "actors/system/message.h"

namespace greenroom {

// Begins each step: it binds the run's inputs, or the next batch of its queue, and sends the first
// arrows. While the queue is empty it holds no thread. On an accelerator it uploads the next
// batch during the step.
class DataSourceActor final : public Actor {
 public:
  explicit DataSourceActor(StepState& step);

  void Receive(const Message& message) override;

 private:
  void TakeBatch();
  void Begin();
  Status BindOutputs();
  bool TakeNextBatch();
  void UploadNextBatch();
  void OnPrefetched();

  StepState& step_;
  std::vector<SegmentId> roots_;
  IdVector<DeviceId, std::uint32_t> frees_;
  size_t all_frees_ = 0;
  bool waiting_ = false;
  std::optional<std::vector<Tensor>> next_batch_;  // Taken from the queue a step early.
  bool next_is_uploaded_ = false;
  Status upload_status_;
};

}  // namespace greenroom
