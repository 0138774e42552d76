// The suite on the CUDA back end over the emulated runtime.

#include "base/text.h"
#include "device/cuda/cuda_device.h"
#include "device/registry.h"
#include "tests/conformance/device_under_test.h"
#include "tests/emulated_cuda/emulator.h"

namespace greenroom {
namespace {

class EmulatedRig final : public TestRig {
 public:
  Result<std::string> Attach(const Engine& engine) override {
    GR_TRY(engine.registry().RegisterBackend("emulated", cuda::MakeBackend(emulator_.api())));
    return "emulated:0";
  }

  std::vector<std::string> Violations() const override { return emulator_.violations(); }

  std::vector<std::string> Leaks() const override {
    const cuda::EmulatorCounters left = emulator_.counters();
    if (left.live_device_bytes + left.live_pinned_bytes + left.live_handles == 0) return {};
    return {Format("{} device bytes, {} pinned bytes and {} handles", left.live_device_bytes,
                   left.live_pinned_bytes, left.live_handles)};
  }

 private:
  cuda::EmulatedCuda emulator_{{.delay_seed = 1}};
};

}  // namespace

std::unique_ptr<TestRig> MakeTestRig() { return std::make_unique<EmulatedRig>(); }

}  // namespace greenroom
