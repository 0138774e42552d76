#pragma once

#include <cstdint>

namespace greenroom {

// What stands for every open size where a graph is lowered only to learn its types. The small ones
// show what a slice cuts short. The large ones suit windows and reshapes.
inline constexpr std::int64_t kTrialSizes[] = {1, 2, 192, 480};

}  // namespace greenroom
