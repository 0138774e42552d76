#include "session/c/boundary.h"

struct GrStatus {
  std::int32_t code;
  const char* message;  // In `text`, unless it is static.
  std::string* text;
};

namespace greenroom::c {
namespace {

static_assert(static_cast<int>(StatusCode::kInvalidArgument) == GR_INVALID_ARGUMENT &&
              static_cast<int>(StatusCode::kUnsupported) == GR_UNSUPPORTED &&
              static_cast<int>(StatusCode::kOutOfMemory) == GR_OUT_OF_MEMORY &&
              static_cast<int>(StatusCode::kFailed) == GR_FAILED &&
              static_cast<int>(StatusCode::kCancelled) == GR_CANCELLED &&
              static_cast<int>(StatusCode::kDeadlineExceeded) == GR_DEADLINE_EXCEEDED &&
              static_cast<int>(StatusCode::kUnavailable) == GR_UNAVAILABLE);

// For when there is no memory even for a status.
constexpr GrStatus kNoMemory{GR_OUT_OF_MEMORY, "the host is out of memory", nullptr};

}  // namespace

GrStatus* Call(FunctionRef<Status()> body) noexcept {
  try {
    const Status status = CatchExceptions(body);
    if (status.ok()) return nullptr;
    auto text = std::make_unique<std::string>(status.message());
    auto* const error = new GrStatus{static_cast<std::int32_t>(status.code()), text->c_str()};
    error->text = text.release();
    return error;
  } catch (...) {
    return const_cast<GrStatus*>(&kNoMemory);
  }
}

}  // namespace greenroom::c

uint32_t GrAbiRevision() { return GR_ABI_REVISION; }

int32_t GrStatusCode(const GrStatus* status) { return status == nullptr ? GR_OK : status->code; }

const char* GrStatusMessage(const GrStatus* status) {
  return status == nullptr ? "" : status->message;
}

void GrStatusFree(GrStatus* status) {
  if (status == nullptr || status->text == nullptr) return;
  delete status->text;
  delete status;
}
