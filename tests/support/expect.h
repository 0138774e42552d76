// Catch2 assertions on Status and Result. For the test's own thread only.
#pragma once

#include <catch2/catch_message.hpp>
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "graph/tensor.h"

namespace greenroom::test {

void Ok(const Status& status);

template <class T>
T Ok(Result<T> result) {
  Ok(result.status());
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

using Numbers = std::vector<double>;

}  // namespace greenroom::test
