// What an allocator was asked for, in order: recording it, storing it, and asking again.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "memory/pool/allocator.h"

namespace greenroom {

struct AllocationEvent {
  enum class Kind : std::uint8_t { kAllocate, kFree };

  Kind kind = Kind::kAllocate;
  Lifetime lifetime = Lifetime::kTransient;  // Of an allocation.
  std::uint64_t block = 0;                   // No two live blocks have the same number.
  Bytes size;                                // Of an allocation, as it was asked for.

  friend bool operator==(const AllocationEvent&, const AllocationEvent&) = default;
};

struct AllocationTrace {
  std::vector<AllocationEvent> events;
  std::uint64_t dropped = 0;  // Later events, for which the recorder had no room.
  std::string device;         // Whose events these are, if the file had to say: "cpu", "cuda:1".
};

// The most events that a recorder keeps and that a file may hold.
inline constexpr size_t kMaxTraceEvents = size_t{1} << 24;

// Keeps the first `capacity` events of one allocator; see Allocator::Record. Thread-safe.
class AllocationRecorder {
 public:
  explicit AllocationRecorder(size_t capacity = size_t{1} << 20);

  // A grant of a block that it holds as live, and a free of one that it does not, are ignored.
  void Add(const AllocationEvent& event);
  AllocationTrace trace() const;

 private:
  const size_t capacity_;
  mutable std::mutex mutex_;
  AllocationTrace trace_;
  std::unordered_set<std::uint64_t> live_;
};

// The contents of a trace file: JSON, with an event on each line.
std::string FormatAllocationTrace(const AllocationTrace& trace);

// Reads such a file, or the Chrome trace that PyTorch's profiler exports with profile_memory=True.
// Of the latter it takes the device that allocated most, and skips frees of earlier blocks.
Result<AllocationTrace> ParseAllocationTrace(std::string_view text);
Result<AllocationTrace> ReadAllocationTrace(const std::string& path);

struct ReplayReport {
  std::uint64_t allocations = 0;
  Bytes peak_live;  // By the sizes asked for.
  Bytes peak_reserved;
  std::uint64_t system_allocations = 0;
  // Those in the second half of the trace: none, once the pool has settled on a repeating step.
  std::uint64_t late_system_allocations = 0;
};

// Makes the trace's requests of `allocator`, which should be new, since the peak of its reserved
// bytes covers its whole life. Touches no block, and frees them all before it returns.
Result<ReplayReport> ReplayAllocations(const AllocationTrace& trace, Allocator& allocator);

}  // namespace greenroom
