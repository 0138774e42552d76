#include "actors/run/run.h"

#include <utility>

#include "base/text.h"

namespace greenroom {

Status Run::status() const {
  if (!failed()) return {};
  const std::scoped_lock lock(status_mutex_);
  return status_;
}

void Run::Fail(Status error) {
  if (error.ok()) return;
  const std::scoped_lock lock(status_mutex_);
  status_.Update(std::move(error));
  failed_ = true;
}

void Run::Annotate(std::string_view remark) {
  if (!failed()) return;
  const std::scoped_lock lock(status_mutex_);
  status_ = {status_.code(), Format("{} ({})", status_.message(), remark)};
}

void Run::Abort(Status error) {
  {
    const std::scoped_lock lock(status_mutex_);
    (updating_ ? postponed_ : status_).Update(std::move(error));
    if (updating_) return;
    failed_ = !status_.ok();
  }
  const std::scoped_lock lock(rouse_mutex_);
  if (rouse_) std::exchange(rouse_, nullptr)();
}

bool Run::BeginUpdates() {
  const std::scoped_lock lock(status_mutex_);
  updating_ |= status_.ok();
  return status_.ok();
}

bool Run::EndUpdates(bool more_steps) {
  const std::scoped_lock lock(status_mutex_);
  if (more_steps) status_.Update(std::exchange(postponed_, {}));
  failed_ = !status_.ok();
  return std::exchange(updating_, false);
}

void Run::Attach(std::function<void()> rouse) {
  const std::scoped_lock lock(rouse_mutex_);
  rouse_ = std::move(rouse);
}

void Run::Detach() { Attach(nullptr); }

}  // namespace greenroom
