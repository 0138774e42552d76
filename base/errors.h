// Makes a Status from a format string, or from an exception.
#pragma once

#include <exception>
#include <new>

#include "base/status.h"
#include "base/text.h"

namespace greenroom {

template <StatusCode kCode>
struct ErrorMaker {
  template <class... Arguments>
  [[gnu::cold, gnu::noinline]] Status operator()(fmt::format_string<const Arguments&...> format,
                                                 const Arguments&... arguments) const {
    return {kCode, Format(format, arguments...)};
  }
};

// NOLINTBEGIN(readability-identifier-naming): they are called like functions.
inline constexpr ErrorMaker<StatusCode::kInvalidArgument> InvalidArgument;
inline constexpr ErrorMaker<StatusCode::kUnsupported> Unsupported;
inline constexpr ErrorMaker<StatusCode::kOutOfMemory> OutOfMemory;
inline constexpr ErrorMaker<StatusCode::kFailed> Failed;
inline constexpr ErrorMaker<StatusCode::kUnavailable> Unavailable;
// NOLINTEND(readability-identifier-naming)

// Calls `body`, which returns a Status or a Result, and turns an exception into an error. It stands
// wherever we call a library or the host's code, and at the public API.
template <class Body>
auto CatchExceptions(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return OutOfMemory("the host is out of memory");
  } catch (const std::exception& error) {
    return Failed("{}", Printable(error.what()));
  } catch (...) {
    return Failed("an exception of unknown type was thrown");
  }
}

}  // namespace greenroom
