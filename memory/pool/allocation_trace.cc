#include "memory/pool/allocation_trace.h"

#include <algorithm>
#include <unordered_map>

#include "base/errors.h"

namespace greenroom {
namespace {

// The blocks that a replay holds.
class LiveBlocks {
 public:
  explicit LiveBlocks(Allocator& allocator) : allocator_(allocator) {}
  LiveBlocks(const LiveBlocks&) = delete;
  LiveBlocks& operator=(const LiveBlocks&) = delete;
  ~LiveBlocks() {
    for (const auto& [number, held] : blocks_) std::ignore = allocator_.Free(held.block);
  }

  Bytes total() const { return total_; }

  Status Allocate(const AllocationEvent& event) {
    if (blocks_.contains(event.block)) {
      return InvalidArgument("block {} is allocated again before it was freed", event.block);
    }
    Block block;
    const Status granted = allocator_.Allocate({&event.size, 1}, event.lifetime, {&block, 1});
    if (!granted.ok()) return granted.In(Format("with {} live", total_.ToString()));
    blocks_.emplace(event.block, Held{block, event.size});
    total_ += event.size;
    return {};
  }

  Status Free(const AllocationEvent& event) {
    const auto held = blocks_.extract(event.block);
    if (held.empty()) return InvalidArgument("block {} is freed, but is not live", event.block);
    total_ -= held.mapped().requested;
    return allocator_.Free(held.mapped().block);
  }

 private:
  struct Held {
    Block block;
    Bytes requested;
  };

  Allocator& allocator_;
  std::unordered_map<std::uint64_t, Held> blocks_;
  Bytes total_;
};

}  // namespace

AllocationRecorder::AllocationRecorder(size_t capacity)
    : capacity_(std::min(capacity, kMaxTraceEvents)) {}

void AllocationRecorder::Add(const AllocationEvent& event) {
  const std::scoped_lock lock(mutex_);
  if (trace_.events.size() == capacity_) {
    ++trace_.dropped;
    return;
  }
  const bool is_news = event.kind == AllocationEvent::Kind::kAllocate
                           ? live_.insert(event.block).second
                           : live_.erase(event.block) > 0;
  if (is_news) trace_.events.push_back(event);
}

AllocationTrace AllocationRecorder::trace() const {
  const std::scoped_lock lock(mutex_);
  return trace_;
}

Result<ReplayReport> ReplayAllocations(const AllocationTrace& trace, Allocator& allocator) {
  ReplayReport report;
  LiveBlocks live(allocator);
  const std::uint64_t at_start = allocator.stats().system_allocations;
  std::uint64_t at_half = at_start;
  for (size_t i = 0; i < trace.events.size(); ++i) {
    if (i == trace.events.size() / 2) at_half = allocator.stats().system_allocations;
    const AllocationEvent& event = trace.events[i];
    const bool allocates = event.kind == AllocationEvent::Kind::kAllocate;
    const Status status = allocates ? live.Allocate(event) : live.Free(event);
    if (!status.ok()) return status.In(Format("event {}", i + 1));
    if (allocates) ++report.allocations;
    report.peak_live = std::max(report.peak_live, live.total());
  }
  const MemoryStats stats = allocator.stats();
  report.peak_reserved = stats.peak_reserved;
  report.system_allocations = stats.system_allocations - at_start;
  report.late_system_allocations = stats.system_allocations - at_half;
  return report;
}

}  // namespace greenroom
