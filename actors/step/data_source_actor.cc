#include "actors/step/data_source_actor.h"

#include <algorithm>
#include <utility>

#include "actors/run/bindings.h"
#include "actors/run/executor.h"
#include "actors/step/interop.h"
#include "base/errors.h"

namespace greenroom {

DataSourceActor::DataSourceActor(StepState& step)
    : step_(step), frees_(step.program.devices.size()) {
  for (const SegmentId id : step.program.segments.ids()) {
    const Segment& segment = step.program.segments[id];
    if (segment.predecessors.empty()) roots_.push_back(id);
    for (const Segment::Claim& release : segment.releases) ++frees_[release.device];
    all_frees_ += segment.releases.size();
  }
}

void DataSourceActor::Receive(const Message& message) {
  if (message.kind == Message::Kind::kCompleted) return OnPrefetched();
  if (message.kind != Message::Kind::kStart && !waiting_) return;
  waiting_ = false;
  const Run& run = *step_.run;
  if (run.steps_done == 0) next_batch_.reset();  // A run that failed may have left one.
  if (run.failed()) {
    if (run.queue != nullptr) run.queue->Forget(this);
    return step_.executor.Finish(step_);
  }
  step_.inputs_on_device = run.options.interop.inputs_on_device;
  if (run.queue != nullptr) return TakeBatch();
  Begin();
}

void DataSourceActor::TakeBatch() {
  Run& run = *step_.run;
  InputQueue::Next next{std::exchange(next_batch_, std::nullopt)};
  step_.inputs_on_device = next.batch && next_is_uploaded_;
  if (!next.batch) next = run.queue->Pop(this, [this] { step_.data_source.Send({}); });
  if (next.batch) {
    run.inputs = *std::move(next.batch);
    const Status fits =
        CatchExceptions([&] { return ConformInputs(step_.program, step_.sizes(), run.inputs); });
    if (fits.ok()) return Begin();
    next.end = fits.In(Format("batch {}", run.steps_done));
  }
  if (!next.end) {
    waiting_ = true;
    return;
  }
  run.Fail(*next.end);
  step_.executor.Finish(step_);
}

void DataSourceActor::Begin() {
  Run& run = *step_.run;
  run.outputs.clear();  // The last step's, whose memory this one can use.
  if (!step_.program.variables.empty()) step_.executor.variables().BeginStep();
  if (step_.trace != nullptr) step_.trace->Mark(Trace::Kind::kStep, run.steps_done);
  const bool prefetched = step_.inputs_on_device && run.queue != nullptr;
  for (size_t i = 0; i < run.inputs.size(); ++i) {
    step_.blocks[step_.program.inputs[i].address.slot].data =
        prefetched ? step_.prefetcher.Uploaded(i) : run.inputs[i].data<std::byte>();
  }
  if (!step_.program.ports_on_device && (!run.options.outputs.empty() || !run.growing.empty()))
    run.Fail(CatchExceptions([&] { return BindOutputs(); }));
  std::ranges::copy(frees_, step_.frees_left.begin());
  if (step_.side_stream != nullptr) run.Fail(CatchExceptions([&] { return AwaitHostWork(step_); }));
  // An upload counts as part of this step, so that no run ends with a copy under way.
  const size_t uploads = run.queue != nullptr && TakeNextBatch() ? 1 : 0;
  step_.progress.Reset(all_frees_ + uploads, roots_.size() + uploads);
  for (const SegmentId root : roots_) step_.Send(step_.segments[root], Message::Kind::kArrow);
  if (uploads > 0) UploadNextBatch();
}

Status DataSourceActor::BindOutputs() {
  const std::vector<bool> direct = DirectOutputs(step_.program, *step_.run);
  for (size_t i = 0; i < direct.size(); ++i) {
    if (!direct[i]) continue;
    step_.blocks[step_.program.outputs[i].address.slot].data =
        step_.run->options.outputs[i].data<std::byte>();
  }
  for (const auto& [output, memory, filled, capacity] : step_.run->growing) {
    const Bytes size = step_.sizes().outputs[output].bytes();
    const SlotId slot = step_.program.outputs[output].address.slot;
    if (size > filled && size <= capacity && step_.program.slots[slot].kind == Slot::Kind::kOutput)
      step_.blocks[slot].data = static_cast<std::byte*>(memory.get());
  }
  return {};
}

// Returns whether there is one to upload. A batch that does not fit is refused when its turn comes.
bool DataSourceActor::TakeNextBatch() {
  Run& run = *step_.run;
  if (run.options.steps == run.steps_done + 1 || !step_.prefetcher.Reserve()) return false;
  next_batch_ = run.queue->Pop(this, nullptr).batch;
  next_is_uploaded_ =
      next_batch_ && CatchExceptions([&] {
                       return ConformInputs(step_.program, step_.sizes(), *next_batch_);
                     }).ok();
  return next_is_uploaded_;
}

void DataSourceActor::UploadNextBatch() {
  step_.workers.ShareBacklog();  // Staging the batch must not hold up the step's launches.
  step_.run->Fail(step_.prefetcher.Upload(*next_batch_, *step_.side_stream));
  step_.side_stream->WhenComplete([this](Status status) {
    upload_status_ = std::move(status);
    step_.Send(step_.data_source, Message::Kind::kCompleted);
  });
}

void DataSourceActor::OnPrefetched() {
  step_.run->Fail(upload_status_.In("uploading the next batch"));
  const Progress::State state = step_.progress.DropTokenAndFree();
  if (state == Progress::State::kOver) step_.Send(step_.output, Message::Kind::kCollect);
  if (state == Progress::State::kStalled) step_.RouseMemoryManagers();
}

}  // namespace greenroom
