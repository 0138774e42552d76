// As much of a driver as cuDNN needs to finish a plan: it loads any code, and runs none.

// With CUDA_ERROR_STUB_LIBRARY.
#define GR_FAILS(name) \
  extern "C" int name() { return 34; }
#define GR_SUCCEEDS(name) \
  extern "C" int name() { return 0; }
#define GR_GIVES_A_HANDLE(name)           \
  extern "C" int name(void** handle) {    \
    *handle = static_cast<void*>(handle); \
    return 0;                             \
  }

GR_FAILS(cuCtxGetCurrent)
GR_FAILS(cuCtxGetLimit)
GR_FAILS(cuCtxPopCurrent)
GR_FAILS(cuCtxPushCurrent)
GR_FAILS(cuDeviceGet)
GR_FAILS(cuDeviceGetCount)
GR_FAILS(cuDriverGetVersion)
GR_FAILS(cuGetErrorName)
GR_FAILS(cuGetErrorString)
GR_FAILS(cuLaunchCooperativeKernel)
GR_FAILS(cuLaunchKernel)
GR_FAILS(cuLaunchKernelEx)
GR_FAILS(cuLibraryLoadFromFile)
GR_FAILS(cuLinkAddData)
GR_FAILS(cuLinkComplete)
GR_FAILS(cuLinkCreate)
GR_FAILS(cuLinkDestroy)
GR_FAILS(cuOccupancyMaxPotentialClusterSize)
GR_FAILS(cuStreamGetCtx)
GR_SUCCEEDS(cuFuncGetAttribute)
GR_SUCCEEDS(cuFuncSetAttribute)
GR_SUCCEEDS(cuKernelGetAttribute)
GR_SUCCEEDS(cuKernelGetName)
GR_SUCCEEDS(cuKernelSetAttribute)
GR_SUCCEEDS(cuLibraryUnload)
GR_SUCCEEDS(cuModuleLoadData)
GR_SUCCEEDS(cuModuleUnload)
GR_GIVES_A_HANDLE(cuKernelGetFunction)
GR_GIVES_A_HANDLE(cuLibraryEnumerateKernels)
GR_GIVES_A_HANDLE(cuLibraryGetKernel)
GR_GIVES_A_HANDLE(cuLibraryGetModule)
GR_GIVES_A_HANDLE(cuLibraryLoadData)
GR_GIVES_A_HANDLE(cuModuleGetFunction)

extern "C" int cuLibraryGetKernelCount(unsigned* count) {
  *count = 1;
  return 0;
}
