#pragma once

#include <cstdint>
#include <vector>

#include "device/device.h"
#include "tests/conformance/device_buffer.h"

namespace greenroom {

// A Gather kernel with its operands, for tests of streams: it picks one of kEntries numbers, entry
// i being 100 + i. It has several slots, each with an index and a result, so that launches can be
// queued together.
class Lookup {
 public:
  static constexpr std::int64_t kEntries = 8;

  // Waits for `stream`. There is a slot for each of `indices`, and each result starts as 0.
  Lookup(Device& device, Stream& stream, const std::vector<std::int64_t>& indices);

  // Inside Stream::Launch or Stream::Capture.
  Status LaunchKernel(Stream& stream, size_t slot) const;
  Status Launch(Stream& stream, size_t slot) const;

  // These two wait for `stream`.
  void SetIndex(Stream& stream, size_t slot, std::int64_t index) const;
  std::int64_t ResultOf(Stream& stream, size_t slot) const;

 private:
  std::byte* Cell(size_t number) const;

  BuiltKernel built_;
  DeviceBuffer cells_;  // The table, the workspace, and then each slot's index and result.
};

}  // namespace greenroom
