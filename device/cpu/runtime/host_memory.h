#pragma once

#include <memory>

#include "memory/pool/segment_source.h"

namespace greenroom::cpu {

// Anonymous mappings, on huge pages where the system grants them. It has a Pager.
std::unique_ptr<SegmentSource> MakeHostMemory();

}  // namespace greenroom::cpu
