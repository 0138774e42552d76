#include "tests/support/expect.h"

#include <cstdlib>
#include <filesystem>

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

std::string ScratchFolder() {
  const char* const parent = std::getenv("TEST_TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  const auto folder = std::filesystem::path(parent != nullptr ? parent : "/tmp") / "greenroom-test";
  std::filesystem::create_directories(folder);
  return folder;
}

Tensor Floats(const Dims& dims, const std::vector<float>& values) {
  return Ok(Tensor::From(dims, values));
}

Tensor Filled(const Dims& dims, float value) {
  return Floats(dims, std::vector<float>(ElementCount(dims), value));
}

}  // namespace greenroom::test
