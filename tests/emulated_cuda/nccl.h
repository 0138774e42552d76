#pragma once

#include "device/collective/nccl.h"

namespace greenroom::cuda {

// NCCL on the EmulatedCuda that is alive, for ranks in one process. Collectives are work on their
// streams, so the race check sees them. It reports as violations: a call without the rank's own
// context, one while the last is in progress, two ranks on one device, and ranks that disagree.
nccl::Api EmulatedNccl();

}  // namespace greenroom::cuda
