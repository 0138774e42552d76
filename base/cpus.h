// The CPUs that the engine's threads may use.
//
// They are those of the calling thread's affinity mask. Under OMP_PROC_BIND and its like, OpenMP
// has narrowed that mask to one of its places, so all its places count.
#pragma once

#include <pthread.h>

namespace greenroom {

// How many threads this process can keep busy: those CPUs, or fewer if a cgroup quota says so.
int AvailableCpuCount();

// Lets a new thread run on all of those CPUs, where it would inherit the one place.
void AllowOnAvailableCpus(pthread_t thread);

}  // namespace greenroom
