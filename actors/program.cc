#include "actors/program.h"

#include "base/text.h"

namespace greenroom {

std::string LaunchInfo::Describe() const { return Format("node {} ({})", Quoted(name), op); }

size_t Program::actor_count() const {
  constexpr size_t kSourceOutputAndLoop = 3;
  return segments.size() + kSourceOutputAndLoop + devices.size();
}

}  // namespace greenroom
