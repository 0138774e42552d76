#include "scheduler/fit.h"

#include <limits>

#include "base/errors.h"
#include "scheduler/assign_streams.h"
#include "scheduler/budgets.h"

namespace greenroom {
namespace {

Result<SearchLimits> LimitsOf(const CompileOptions& options) {
  if (!options.plan_seconds) return SearchLimits();
  constexpr double kLongest = 1e6;
  const double seconds = *options.plan_seconds;
  if (!(seconds >= 0 && seconds <= kLongest))
    return InvalidArgument("plan_seconds is {}, and must be from 0 to {}", seconds, kLongest);
  return SearchLimits{.work = seconds > 0 ? std::numeric_limits<std::uint64_t>::max() : 0,
                      .time = std::chrono::duration<double>(seconds)};
}

}  // namespace

Result<Fitted> FitTasks(TaskGraph& graph, const Devices& devices, const CompileOptions& options,
                        int compute_streams) {
  GR_ASSIGN(const SearchLimits limits, LimitsOf(options));
  for (int streams = compute_streams;; streams /= 2) {
    Fitted fitted{CutSegments(graph, AssignStreams(graph, streams), options.granularity)};
    fitted.plan = PlanMemory(graph, devices, options.granularity, limits, fitted.schedule);
    const Status fits = CheckBudgets(graph, devices, fitted.plan);
    if (fits.ok()) return fitted;
    if (fits.code() != StatusCode::kOutOfMemory || streams == 1 ||
        fitted.schedule.streams.size() == 1)
      return fits;
  }
}

}  // namespace greenroom
