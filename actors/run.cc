#include "actors/run.h"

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
  Fail(std::move(error));
  const std::scoped_lock lock(rouse_mutex_);
  if (rouse_) std::exchange(rouse_, nullptr)();
}

void Run::Attach(std::function<void()> rouse) {
  const std::scoped_lock lock(rouse_mutex_);
  rouse_ = std::move(rouse);
}

void Run::Detach() { Attach(nullptr); }

}  // namespace greenroom
