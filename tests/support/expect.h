// Catch2 assertions on Status and Result. For the test's own thread only.
#pragma once

#include <catch2/catch_message.hpp>
#include <catch2/catch_test_macros.hpp>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom::test {

// Ends the test with the error's message, unless there is none.
void Ok(const Status& status, std::source_location at = std::source_location::current());

template <class T>
T Ok(Result<T> result, std::source_location at = std::source_location::current()) {
  Ok(result.status(), at);
  return *std::move(result);
}

// Checks that `status` has `code`, and that its message contains each of `parts`.
void Fails(const Status& status, StatusCode code,
           std::initializer_list<std::string_view> parts = {});

template <class T>
void Fails(const Result<T>& result, StatusCode code,
           std::initializer_list<std::string_view> parts = {}) {
  Fails(result.status(), code, parts);
}

Tensor Floats(const Dims& dims, const std::vector<float>& values);
Tensor Filled(const Dims& dims, float value);

// A folder of the test's own.
std::string ScratchFolder();

using Numbers = std::vector<double>;

}  // namespace greenroom::test
