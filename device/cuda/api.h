// Every NVIDIA function that the back end calls. Nothing links against NVIDIA's libraries: the
// table is filled when a CUDA device is first wanted, so one binary runs with and without them.
#pragma once

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>

// cuda.h turns some of these names into versioned ones, such as cuMemAlloc_v2; so do the members.
// clang-format off
#define GR_CUDA_DRIVER_FUNCTIONS(X)                                                               \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                           \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute)                   \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuCtxSynchronize) X(cuThreadExchangeStreamCaptureMode)                                        \
  X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree)                                                      \
  X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemHostGetDevicePointer)                                 \
  X(cuMemGetAllocationGranularity) X(cuMemAddressReserve) X(cuMemAddressFree)                     \
  X(cuMemCreate) X(cuMemRelease) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess)                      \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync)                                  \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamQuery) X(cuStreamSynchronize)                    \
  X(cuStreamWaitEvent) X(cuLaunchHostFunc)                                                        \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize)       \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch)   \
  X(cuGraphDestroy) X(cuGraphExecDestroy)                                                         \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)

#define GR_CUBLASLT_FUNCTIONS(X)                                                                  \
  X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusName)                                   \
  X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute)      \
  X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy)                                    \
  X(cublasLtMatrixLayoutSetAttribute) X(cublasLtMatmulPreferenceCreate)                           \
  X(cublasLtMatmulPreferenceDestroy) X(cublasLtMatmulPreferenceSetAttribute)                      \
  X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)

#define GR_CUDNN_FUNCTIONS(X)                                                                     \
  X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream) X(cudnnGetErrorString)                         \
  X(cudnnGetVersion) X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor)             \
  X(cudnnBackendSetAttribute) X(cudnnBackendGetAttribute) X(cudnnBackendFinalize)                 \
  X(cudnnBackendExecute)

#define GR_NVRTC_FUNCTIONS(X)                                                                     \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram)             \
  X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog)                          \
  X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)
// clang-format on

namespace greenroom::cuda {

// cuDNN counts these among its refusals of a problem, though they concern every problem.
inline bool IsBrokenInstallation(cudnnStatus_t result) {
  return result >= CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER &&
         result <= CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
}

struct Api {
#define GR_MEMBER(name) decltype(&::name) name = nullptr;
  GR_CUDA_DRIVER_FUNCTIONS(GR_MEMBER)
  GR_CUBLASLT_FUNCTIONS(GR_MEMBER)
  GR_CUDNN_FUNCTIONS(GR_MEMBER)
  GR_NVRTC_FUNCTIONS(GR_MEMBER)
#undef GR_MEMBER
};

}  // namespace greenroom::cuda
