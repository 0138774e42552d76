#include "tests/conformance/device_under_test.h"

#include "base/text.h"
#include "device/registry.h"
#include "tests/conformance/must.h"

namespace greenroom {

DeviceUnderTest::DeviceUnderTest(const EngineOptions& options)
    : engine_(std::make_unique<Engine>(Must(Engine::Create(options)))),
      name_(Must(rig_->Attach(*engine_))),
      device_(Must(engine_->registry().Open(Must(DeviceName::Parse(name_))))) {}

DeviceUnderTest::~DeviceUnderTest() {
  device_.reset();
  engine_.reset();
  CHECK(Join(rig_->Violations(), "\n") == "");  // NOLINT(readability-container-size-empty)
  CHECK(Join(rig_->Leaks()) == "");             // NOLINT(readability-container-size-empty)
}

}  // namespace greenroom
