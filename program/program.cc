#include "program/program.h"

#include "base/text.h"

namespace greenroom {

std::string LaunchInfo::Describe() const { return Format("node {} ({})", Quoted(name), op); }

std::string Program::Describe(const Segment& segment) const {
  const size_t count = segment.end - segment.begin;
  if (count == 0) return "an empty segment";
  const std::string first = launch_infos[segment.begin].Describe();
  return count == 1 ? first : Format("the segment of {} kernels from {}", count, first);
}

size_t Program::actor_count() const {
  constexpr size_t kSourceOutputAndLoop = 3;
  return segments.size() + kSourceOutputAndLoop + devices.size();
}

}  // namespace greenroom
