#pragma once

#include <cstddef>
#include <vector>

#include "session/eager/built_op.h"

namespace greenroom {

// Launches a job's kernels one after another, with no actors: one op has nothing to schedule, and
// the messages would take longer than a small kernel. Not thread-safe.
class OpLauncher {
 public:
  // Whether `job` reads a result from another accelerator than its own, whose work must end first.
  static bool Downloads(const OpJob& job);

  // Takes the job's memory from the pools. If it fails, the job holds none.
  Status Allocate(OpJob& job);
  // For the job that was allocated last. Its work ends with that of its first device's stream.
  Status Launch(OpJob& job);

  // Returns what the job needed only while it ran.
  static void ReturnLoans(OpJob& job);

 private:
  Status TryAllocate(OpJob& job);
  Status Borrow(OpJob& job, SlotId slot);
  Status Stage(OpJob& job, const OpValue& input, SlotId slot);
  Status LaunchSegment(const Program& program, const Segment& segment, Stream& stream);
  std::byte* Resolve(Address address) const { return bases_[address.slot] + address.offset; }

  IdVector<SlotId, std::byte*> bases_;
  std::vector<void*> pointers_;
};

}  // namespace greenroom
