#include "tests/conformance/device_under_test.h"

#include "base/text.h"
#include "device/registry.h"
#include "tests/support/expect.h"

namespace greenroom {

DeviceUnderTest::DeviceUnderTest(const EngineOptions& options)
    : engine_(std::make_unique<Engine>(test::Ok(Engine::Create(options)))),
      name_(test::Ok(rig_->Attach(*engine_))),
      device_(test::Ok(engine_->registry().Open(test::Ok(DeviceName::Parse(name_))))) {}

DeviceUnderTest::~DeviceUnderTest() {
  device_.reset();
  engine_.reset();
  CHECK(Join(rig_->Violations(), "\n") == "");  // NOLINT(readability-container-size-empty)
  CHECK(Join(rig_->Leaks()) == "");             // NOLINT(readability-container-size-empty)
}

}  // namespace greenroom
