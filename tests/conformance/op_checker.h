#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tests/conformance/device_under_test.h"
#include "tests/conformance/op_operands.h"
#include "tests/conformance/op_runner.h"

namespace greenroom {

// Compares the kernels of the device under test with the CPU's, which get dense operands. The CPU
// has no kernel along an axis and no product for 16-bit floats: there it is given float32 as the
// reference, and passed over as the device under test. For the test's own thread only.
class OpChecker {
 public:
  OpChecker();

  // Each runs the kernel twice, and also checks that the bits repeat; also with each input that
  // the kernel offers to overwrite in the place of its output.
  void Exact(const OpCase& op);
  // An element may be off by a few roundings of its own magnitude plus `scale`, which is that of
  // the terms it was summed from.
  void Close(const OpCase& op, double scale = 1);

  // On the device under test alone.
  Result<std::vector<Tensor>> Run(const OpCase& op) {
    return RunGuarded(under_test_.device(), *stream_, op).outputs;
  }
  // On the CPU alone, for the operands of a gradient.
  std::vector<Tensor> Reference(OpCase op);
  bool Supports(const OpCase& op) const { return greenroom::Supports(under_test_.device(), op); }

 private:
  void Compare(const OpCase& op, std::optional<double> scale);

  DeviceUnderTest under_test_;
  std::shared_ptr<Device> cpu_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Stream> cpu_stream_;
};

}  // namespace greenroom
