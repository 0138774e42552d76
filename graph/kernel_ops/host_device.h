#pragma once

// Marks an inline function that both the host and a CUDA kernel call.
#ifdef __CUDACC__
#define GR_HOST_DEVICE __host__ __device__
#else
#define GR_HOST_DEVICE
#endif
