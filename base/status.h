#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace greenroom {

enum class StatusCode : std::uint8_t {
  kOk,
  kInvalidArgument,  // A bad file, graph, input or option, found before anything ran.
  kUnsupported,      // Valid, but this build cannot run it.
  kOutOfMemory,
  kFailed,  // A kernel, a callback or the system failed.
  kCancelled,
  kDeadlineExceeded,
  kUnavailable,  // The device is missing or was released.
};

// Success, or an error with a message for the user. Success allocates nothing.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(StatusCode code, std::string message);

  bool ok() const { return error_ == nullptr; }
  StatusCode code() const { return ok() ? StatusCode::kOk : error_->code; }
  std::string_view message() const { return ok() ? std::string_view() : error_->message; }

  // The same error, its message preceded by "`context`: ". Success stays success.
  Status In(std::string_view context) const;

  // Becomes `next`, unless it is an error already.
  void Update(Status next) {
    if (ok()) *this = std::move(next);
  }

 private:
  struct Error {
    StatusCode code;
    std::string message;
  };
  std::shared_ptr<const Error> error_;
};

// A value, or the error that took its place. Only a result that is ok() may be dereferenced.
template <class T>
class [[nodiscard]] Result {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a function returns either one directly.
  template <class U = T>
    requires(std::is_convertible_v<U, T> && !std::is_same_v<std::remove_cvref_t<U>, Status> &&
             !std::is_same_v<std::remove_cvref_t<U>, Result>)
  Result(U&& value) : value_(std::in_place, std::forward<U>(value)) {}
  Result(Status error) : status_(std::move(error)) {}
  // NOLINTEND(google-explicit-constructor)

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T operator*() && { return *std::move(value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace greenroom

// Returns from the enclosing function if `expression`, a Status, is an error.
#define GR_TRY(expression)                                               \
  do {                                                                   \
    if (::greenroom::Status gr_status = (expression); !gr_status.ok()) { \
      return gr_status;                                                  \
    }                                                                    \
  } while (false)

// Assigns the value of `expression`, a Result, to `target`, or returns its error.
#define GR_ASSIGN(target, expression) \
  GR_ASSIGN_VIA(GR_JOIN(gr_result_, __LINE__), target, expression)
#define GR_ASSIGN_VIA(result, target, expression) \
  auto result = (expression);                     \
  if (!result.ok()) return result.status();       \
  target = *std::move(result)
#define GR_JOIN(a, b) GR_JOIN_TOKENS(a, b)
#define GR_JOIN_TOKENS(a, b) a##b
