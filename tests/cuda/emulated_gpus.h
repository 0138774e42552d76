#pragma once

#include <memory>

#include "base/text.h"
#include "device/cuda/cuda_device.h"
#include "tests/emulated_cuda/emulator.h"
#include "tests/support/expect.h"

namespace greenroom::cuda {

// The emulator, for tests of the back end without an engine. It must outlive what it opens, and it
// fails the test if a rule was broken or anything is left at the end.
class EmulatedGpus : public EmulatedCuda {
 public:
  using EmulatedCuda::EmulatedCuda;
  EmulatedGpus(const EmulatedGpus&) = delete;
  EmulatedGpus& operator=(const EmulatedGpus&) = delete;
  ~EmulatedGpus() {
    INFO(Join(violations(), "\n"));
    CHECK(violations().empty());
    CHECK(counters().live_device_bytes == 0);
    CHECK(counters().live_pinned_bytes == 0);
    CHECK(counters().live_handles == 0);
  }

  std::unique_ptr<Device> Open(const Options& options = {}, int id = 0) const {
    return test::Ok(MakeBackend(api(), options).create(id, {}));
  }
};

// Keeps the emulator's streams from starting work. Declare it after the streams, whose destructors
// wait for that work.
class StreamHold {
 public:
  explicit StreamHold(EmulatedCuda& emulator) : emulator_(emulator) { emulator_.HoldStreams(); }
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;
  ~StreamHold() { emulator_.ReleaseStreams(); }

 private:
  EmulatedCuda& emulator_;
};

inline bool Mentions(const Status& status, std::string_view text) {
  UNSCOPED_INFO(status.message());
  return status.message().find(text) != std::string_view::npos;
}

}  // namespace greenroom::cuda
