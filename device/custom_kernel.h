#pragma once

#include "base/worker_pool.h"
#include "device/kernel.h"

namespace greenroom {

// The kernel of a node that has Node::custom, for any device of the op's back end. `workers`
// must outlive its launches.
BuiltKernel BuildCustomKernel(const KernelRequest& request, WorkerPool& workers);

}  // namespace greenroom
