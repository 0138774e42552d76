// Ends a test with the error's message where a step that has to work does not.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <source_location>
#include <utility>

#include "base/status.h"

namespace greenroom {

inline void Must(const Status& status, std::source_location at = std::source_location::current()) {
  if (!status.ok()) FAIL(at.file_name() << ":" << at.line() << ": " << status.message());
}

template <class T>
T Must(Result<T> result, std::source_location at = std::source_location::current()) {
  Must(result.status(), at);
  return *std::move(result);
}

}  // namespace greenroom
