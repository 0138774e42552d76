#pragma once

#include "device/kernel.h"

namespace greenroom {

// The kernel of a node that has Node::custom, for any device of the op's back end.
BuiltKernel BuildCustomKernel(const KernelRequest& request);

}  // namespace greenroom
