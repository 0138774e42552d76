#pragma once

namespace greenroom {

// An attribute that a dynamic session gives each seeded random node: a uint64 scalar, in which all
// the node's programs count its runs. Otherwise each new shape would draw the same numbers again.
inline constexpr const char* kRunCounter = "ai.greenroom.runs";

}  // namespace greenroom
