#include "actors/flow/flow.h"

#include "base/errors.h"

namespace greenroom {

void Flow::SetPart(std::shared_ptr<Run> part) {
  const std::scoped_lock lock(mutex_);
  part_ = std::move(part);
  if (part_ != nullptr) part_->Fail(run->status());
}

void Flow::AbortPart() {
  const std::scoped_lock lock(mutex_);
  if (part_ != nullptr) part_->Abort(run->status());
}

void FlowActor::Receive(const Message& message) {
  Run& run = *flow_.run;
  if (run.failed()) {
    const StatusCode code = run.status().code();
    const std::string place = message.kind == Message::Kind::kStart ? "" : Describe();
    if (!place.empty() && code != StatusCode::kCancelled) run.Annotate("in " + place);
  } else {
    const Status status = CatchExceptions(
        [&] { return message.kind == Message::Kind::kStart ? OnCall() : OnReturn(); });
    if (status.ok()) return;
    const std::string place = Describe();
    run.Fail(place.empty() ? status : status.In(place));
  }
  std::ignore = Answer({});
}

void FlowActor::Call(FlowActor& child, FlowValues arguments) {
  child.parent_ = this;
  child.values = std::move(arguments);
  child.Send(Message::Kind::kStart);
}

Status FlowActor::Answer(FlowValues results) {
  Clear();
  values = std::move(results);
  parent_->Send(Message::Kind::kCompleted);
  return {};
}

}  // namespace greenroom
