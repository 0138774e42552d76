#include "base/text.h"
#include "examples/graph_runner/device_pool.h"
#include "examples/graph_runner/json_output.h"
#include "examples/graph_runner/plan/timeline.h"
#include "memory/pool/allocation_trace.h"

namespace greenroom::runner {

Status ReplayCommand(const Options& options) {
  GR_ASSIGN(const AllocationTrace trace, ReadAllocationTrace(options.allocation_trace_file));
  GR_ASSIGN(const Engine engine, Engine::Create(options.engine));
  GR_ASSIGN(const std::shared_ptr<Allocator> pool, DevicePool(engine, options));
  if (!trace.device.empty())
    Remark(Format("replaying the trace's allocations on {}", Quoted(trace.device)));
  if (trace.dropped > 0)
    Remark(Format("the trace lacks its last {} events, for want of room", trace.dropped));
  GR_ASSIGN(const ReplayReport report, ReplayAllocations(trace, *pool));

  const double ratio = report.peak_live.empty()
                           ? 1
                           : static_cast<double>(report.peak_reserved.count()) /
                                 static_cast<double>(report.peak_live.count());
  if (options.json) {
    PrintJson({{"device", options.compile.device},
               {"allocations", report.allocations},
               {"dropped_events", trace.dropped},
               {"peak_live_bytes", report.peak_live.count()},
               {"peak_reserved_bytes", report.peak_reserved.count()},
               {"ratio", ratio},
               {"system_allocations", report.system_allocations},
               {"late_system_allocations", report.late_system_allocations}});
    return {};
  }
  Print(Format("peak live      {}\npeak reserved  {}, {:.3f} times the live bytes\n",
               Exactly(report.peak_live), Exactly(report.peak_reserved), ratio));
  Print(
      Format("{} allocations; the pool asked the device {} times, {} of them in the second half\n",
             report.allocations, report.system_allocations, report.late_system_allocations));
  return {};
}

}  // namespace greenroom::runner
