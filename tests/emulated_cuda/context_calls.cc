// Initialisation, devices, primary contexts and the names of errors.
#include <cstdio>

#include "tests/emulated_cuda/call.h"

namespace greenroom::cuda::emulated {
namespace {

struct ErrorText {
  CUresult error;
  const char* name;
  const char* description;
};

#define GR_ERROR(name, description) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, description}
constexpr ErrorText kErrors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    GR_ERROR(INVALID_VALUE, "invalid argument"),
    GR_ERROR(OUT_OF_MEMORY, "out of memory"),
    GR_ERROR(NOT_INITIALIZED, "initialization error"),
    GR_ERROR(DEINITIALIZED, "driver shutting down"),
    GR_ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    GR_ERROR(INVALID_DEVICE, "invalid device ordinal"),
    GR_ERROR(INVALID_CONTEXT, "invalid device context"),
    GR_ERROR(INVALID_HANDLE, "invalid resource handle"),
    GR_ERROR(ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    GR_ERROR(NOT_FOUND, "named symbol not found"),
    GR_ERROR(NOT_READY, "device not ready"),
    GR_ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    GR_ERROR(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    GR_ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    GR_ERROR(ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
    GR_ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    GR_ERROR(LAUNCH_FAILED, "unspecified launch failure"),
    GR_ERROR(NOT_PERMITTED, "operation not permitted"),
    GR_ERROR(NOT_SUPPORTED, "operation not supported"),
    GR_ERROR(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    GR_ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error ended the capture"),
    GR_ERROR(STREAM_CAPTURE_MERGE, "two captures would be merged"),
    GR_ERROR(STREAM_CAPTURE_UNMATCHED, "the capture did not begin in this stream"),
    GR_ERROR(STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
    GR_ERROR(STREAM_CAPTURE_ISOLATION, "dependency on work outside the capture"),
    GR_ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    GR_ERROR(CAPTURED_EVENT, "the event was last recorded in a capturing stream"),
    GR_ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread"),
};
#undef GR_ERROR

template <const char* ErrorText::* kField>
CUresult DescribeError(CUresult error, const char** text) {
  if (text == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *text = nullptr;
  for (const ErrorText& known : kErrors) {
    if (known.error == error) *text = known.*kField;
  }
  return *text == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

void RequireInitialized(const Call& call) {
  Require(call.machine.initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
}

DeviceState& DeviceAt(Call& call, CUdevice device) {
  RequireInitialized(call);
  Require(device >= 0 && device < call.machine.options.device_count, CUDA_ERROR_INVALID_DEVICE,
          "there is no such device");
  return call.machine.devices[device];
}

CUcontext ContextOf(Call& call, int device) {
  return reinterpret_cast<CUcontext>(&call.machine.devices[device]);
}

void Initialize(Call& call, unsigned flags) {
  RequireValue(flags == 0, "the flags must be 0");
  if (call.machine.devices.empty()) Refuse(CUDA_ERROR_NO_DEVICE);
  call.machine.initialized = true;
}

void GetVersion(Call&, int* version) { Out(version) = CUDA_VERSION; }

void GetCount(Call& call, int* count) {
  RequireInitialized(call);
  Out(count) = call.machine.options.device_count;
}

void GetDevice(Call& call, CUdevice* device, int ordinal) {
  DeviceAt(call, ordinal);
  Out(device) = ordinal;
}

void GetName(Call& call, char* name, int size, CUdevice device) {
  DeviceAt(call, device);
  RequireValue(name != nullptr && size > 0, "there is no room for the name");
  std::snprintf(name, size, "Emulated GPU %d", device);
}

int AttributeValue(const EmulatorOptions& options, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return options.major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      return 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return options.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return options.virtual_memory ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
      return 1;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
      return 2;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
      return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return 0x7fffffff;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return 48 << 10;
    default:
      Refuse(CUDA_ERROR_INVALID_VALUE, "this attribute is not emulated");
  }
}

void GetAttribute(Call& call, int* value, CUdevice_attribute attribute, CUdevice device) {
  DeviceAt(call, device);
  Out(value) = AttributeValue(call.machine.options, attribute);
}

void RetainContext(Call& call, CUcontext* context, CUdevice device) {
  DeviceState& state = DeviceAt(call, device);
  Out(context) = ContextOf(call, device);
  ++state.references;
}

// A real reset also frees what the context still holds. Here that stays, to be counted as a leak.
void ReleaseContext(Call& call, CUdevice device) {
  DeviceState& state = DeviceAt(call, device);
  Require(state.references > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
  if (--state.references > 0) return;
  call.Await(call.machine.Queued(device));
  if (state.references == 0) state.error = CUDA_SUCCESS;
}

void PushContext(Call& call, CUcontext context) {
  RequireInitialized(call);
  for (int device = 0; device < call.machine.options.device_count; ++device) {
    if (context == ContextOf(call, device) && call.machine.devices[device].references > 0) {
      return call.ContextStack().push_back(device);
    }
  }
  Refuse(CUDA_ERROR_INVALID_CONTEXT, "the context is null, unknown or released");
}

void PopContext(Call& call, CUcontext* context) {
  std::vector<int>& stack = call.ContextStack();
  Require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  if (context != nullptr) *context = ContextOf(call, stack.back());
  stack.pop_back();
}

}  // namespace

void BindContextCalls(Api& api) {
  api.cuGetErrorName = &DescribeError<&ErrorText::name>;
  api.cuGetErrorString = &DescribeError<&ErrorText::description>;
  GR_BIND(cuInit, Initialize);
  GR_BIND(cuDriverGetVersion, GetVersion);
  GR_BIND(cuDeviceGetCount, GetCount);
  GR_BIND(cuDeviceGet, GetDevice);
  GR_BIND(cuDeviceGetName, GetName);
  GR_BIND(cuDeviceGetAttribute, GetAttribute);
  GR_BIND(cuDevicePrimaryCtxRetain, RetainContext);
  GR_BIND(cuDevicePrimaryCtxRelease, ReleaseContext);
  GR_BIND(cuCtxPushCurrent, PushContext);
  GR_BIND(cuCtxPopCurrent, PopContext);
}

}  // namespace greenroom::cuda::emulated
