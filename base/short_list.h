#pragma once

// Moving a list copies its unused places too, which GCC takes for a mistake.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <absl/container/inlined_vector.h>
#pragma GCC diagnostic pop

namespace greenroom {

// For a list that each task or buffer has, and that is nearly always short. Its first few items lie
// in place, so a pass over a large graph reads memory in order and allocates little.
template <class T, size_t kInPlace = 16 / sizeof(T)>
using ShortList = absl::InlinedVector<T, kInPlace>;

}  // namespace greenroom
