// The one unit in which our kernels are compiled, so that a device loads a single module.

#include "device/cuda/device_code/copy.cuh"
#include "device/cuda/device_code/elementwise.cuh"
#include "device/cuda/device_code/gather.cuh"
#include "device/cuda/device_code/normalize.cuh"
#include "device/cuda/device_code/reduce.cuh"
#include "device/cuda/device_code/window.cuh"
