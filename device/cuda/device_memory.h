// Where a GPU's caching pool gets its segments. Unmapping does not wait for kernels, so a block is
// freed only after the work that uses it has completed.
#pragma once

#include <memory>

#include "device/cuda/context.h"
#include "memory/pool/segment_source.h"

namespace greenroom::cuda {

inline constexpr Bytes kAlignment = Bytes(256);

// One cuMemAlloc for each segment.
std::unique_ptr<SegmentSource> MakePlainMemory(std::shared_ptr<Context> context);

// Each segment is a range of addresses with separate pages mapped into it. The pool can thus give
// back the idle pages between live blocks, and get them again side by side. `capacity` is all of
// the GPU's memory.
Result<std::unique_ptr<SegmentSource>> MakeMappedMemory(std::shared_ptr<Context> context,
                                                        Bytes capacity);

}  // namespace greenroom::cuda
