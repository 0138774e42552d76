#include "base/status.h"

namespace greenroom {

Status::Status(StatusCode code, std::string message) {
  if (code != StatusCode::kOk) error_ = std::make_shared<Error>(code, std::move(message));
}

Status Status::In(std::string_view context) const {
  if (ok()) return {};
  return {error_->code, std::string(context) + ": " + error_->message};
}

}  // namespace greenroom
