/* A whole device back end, "toy". Its memory is the heap, its work is synchronous, and it has two
 * kernels. The engine runs every other op on the host, behind copies. */
#define _POSIX_C_SOURCE 200112L

#include <greenroom.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char* op;
  float (*apply)(float a, float b);
} Kernel;

static float Add(float a, float b) { return a + b; }
static float Relu(float a, float b) { return (void)b, a < 0 ? 0 : a; }
static const Kernel kKernels[] = {{"Add", Add}, {"Relu", Relu}};

static void* Allocate(void* device, uint64_t bytes) {
  (void)device;
  void* memory;
  return posix_memalign(&memory, 64, bytes) == 0 ? memory : NULL;
}

static void Release(void* device, void* memory, uint64_t bytes) {
  (void)device, (void)bytes;
  free(memory);
}

static const char* Copy(void* device, void* stream, void* to, const void* from, uint64_t bytes,
                        int32_t direction) {
  (void)device, (void)stream, (void)direction;
  memcpy(to, from, bytes);
  return NULL;
}

static int64_t ElementCount(const DLTensor* tensor) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis) count *= tensor->shape[axis];
  return count;
}

static int IsFloat32(const DLTensor* tensor) {
  return tensor->dtype.code == kDLFloat && tensor->dtype.bits == 32;
}

/* NULL unless the op is one of ours, on float32 tensors that need no broadcasting. */
static const Kernel* Find(const GrKernelRequest* request) {
  if (!IsFloat32(request->outputs)) return NULL;
  for (size_t i = 0; i < request->input_count; ++i) {
    const DLTensor* input = &request->inputs[i];
    if (!IsFloat32(input) || ElementCount(input) != ElementCount(request->outputs)) return NULL;
  }
  for (size_t i = 0; i < sizeof kKernels / sizeof kKernels[0]; ++i) {
    if (strcmp(kKernels[i].op, request->op) == 0) return &kKernels[i];
  }
  return NULL;
}

static int32_t Supports(void* device, const GrKernelRequest* request) {
  (void)device;
  return Find(request) != NULL;
}

static const char* Build(void* device, GrKernelRequest* request) {
  (void)device;
  request->kernel = (void*)Find(request);
  return NULL;
}

static const char* Launch(void* device, const GrLaunch* launch) {
  (void)device;
  const Kernel* kernel = launch->kernel;
  const float* a = launch->inputs[0].data;
  const float* b = launch->inputs[launch->input_count - 1].data;
  float* y = launch->outputs[0].data;
  for (int64_t i = 0, count = ElementCount(launch->outputs); i < count; ++i)
    y[i] = kernel->apply(a[i], b[i]);
  return NULL;
}

const GrBackend* GreenroomBackend(uint32_t abi_version) {
  static const GrBackend kBackend = {.size = sizeof(GrBackend),
                                     .name = "toy",
                                     .device_count = 1,
                                     .allocate = Allocate,
                                     .release = Release,
                                     .copy = Copy,
                                     .supports = Supports,
                                     .build = Build,
                                     .launch = Launch};
  return abi_version == GR_ABI_VERSION ? &kBackend : NULL;
}
