// The product's kernels, compiled for the host.
#include "tests/emulated_cuda/host_block_algorithms.h"
#include "tests/emulated_cuda/host_dialect.h"
// The dialect must come first.
#include "device/cuda/device_code/all_kernels.cu"  // NOLINT(bugprone-suspicious-include)
