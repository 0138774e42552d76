// The suite on the host.

#include "tests/conformance/device_under_test.h"

namespace greenroom {

std::unique_ptr<TestRig> MakeTestRig() {
  struct Rig final : TestRig {
    Result<std::string> Attach(const Engine& /*engine*/) override { return "cpu:0"; }
  };
  return std::make_unique<Rig>();
}

}  // namespace greenroom
