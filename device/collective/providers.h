// Communicators on existing libraries, which are loaded when they are first asked for.
#pragma once

#include <memory>

#include "device/collective/communicator.h"

namespace greenroom {

struct MpiOptions {
  Communicator::Seconds timeout = Communicator::kDefaultTimeout;  // For connecting, too.
  void* group = nullptr;  // An MPI_Comm, which is duplicated. By default MPI_COMM_WORLD.
};

// Open MPI, for host memory; every rank of the group calls it. The library is the one that the
// process has loaded, or else GREENROOM_MPI_LIBRARY, or else the one that its mpirun came with.
//
// It starts MPI unless the host has, with at least MPI_THREAD_SERIALIZED. MPI then ends with this
// communicator, and cannot start again in the process.
Result<std::shared_ptr<Communicator>> ConnectMpi(const MpiOptions& options = {});

// NCCL, for the memory of a GPU, among the ranks of `host`; every one of them calls it. `host`
// introduces them to each other, and carries what is in host memory. The GPU is that of the first
// session to run. The library is libnccl.so.2, or else GREENROOM_NCCL_LIBRARY.
Result<std::shared_ptr<Communicator>> ConnectNccl(std::shared_ptr<Communicator> host);

}  // namespace greenroom
