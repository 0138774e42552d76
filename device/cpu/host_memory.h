#pragma once

#include <memory>

#include "memory/segment_source.h"

namespace greenroom::cpu {

// Anonymous mappings, on huge pages where the system grants them.
std::unique_ptr<SegmentSource> MakeHostMemory();

}  // namespace greenroom::cpu
