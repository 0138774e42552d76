#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/device.h"
#include "session/engine.h"

namespace greenroom {

// What stands behind the device that a test binary checks. Each binary links one MakeTestRig.
class TestRig {
 public:
  virtual ~TestRig() = default;

  // Registers the back end if engines do not have it already, and returns the device's name.
  virtual Result<std::string> Attach(const Engine& engine) = 0;
  // The rules that the back end has broken so far, where the rig can tell.
  virtual std::vector<std::string> Violations() const { return {}; }
  // What the back end still holds, once its engine is gone.
  virtual std::vector<std::string> Leaks() const { return {}; }
};

std::unique_ptr<TestRig> MakeTestRig();

// A fresh engine with the device that the conformance suite checks. The test fails if the device
// cannot be opened, and at the end if there was a violation or a leak. Only one may be alive at a
// time, and it must outlive the sessions, streams and outputs that come from it.
class DeviceUnderTest {
 public:
  explicit DeviceUnderTest(const EngineOptions& options = {});
  DeviceUnderTest(const DeviceUnderTest&) = delete;
  DeviceUnderTest& operator=(const DeviceUnderTest&) = delete;
  ~DeviceUnderTest();

  const Engine& engine() const { return *engine_; }
  const std::string& name() const { return name_; }  // For CompileOptions::device.
  Device& device() const { return *device_; }
  std::vector<std::string> Violations() const { return rig_->Violations(); }

 private:
  std::unique_ptr<TestRig> rig_ = MakeTestRig();
  std::unique_ptr<Engine> engine_;
  std::string name_;
  std::shared_ptr<Device> device_;
};

}  // namespace greenroom
