#pragma once

#include <memory>

#include "device/collective/communicator.h"

namespace greenroom::python {

// Python's `Communicator`.
struct BoundCommunicator {
  std::shared_ptr<Communicator> communicator;
};

}  // namespace greenroom::python
