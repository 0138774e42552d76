#include "tests/support/expect.h"

namespace greenroom::test {

void Ok(const Status& status, std::source_location at) {
  if (!status.ok()) FAIL(at.file_name() << ":" << at.line() << ": " << status.message());
}

void Fails(const Status& status, StatusCode code, std::initializer_list<std::string_view> parts) {
  INFO(status.message());
  CHECK(status.code() == code);
  for (const std::string_view part : parts) {
    INFO("expected to contain: " << part);
    CHECK(status.message().find(part) != std::string_view::npos);
  }
}

Tensor Floats(const Dims& dims, const std::vector<float>& values) {
  return Ok(Tensor::From(dims, values));
}

Tensor Filled(const Dims& dims, float value) {
  return Floats(dims, std::vector<float>(ElementCount(dims), value));
}

}  // namespace greenroom::test
