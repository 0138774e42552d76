#include "tests/emulated_cuda/test_rig.h"

#include <string>

namespace greenroom::cuda {

void Must(int status) { REQUIRE(status == 0); }

TestRig::TestRig(const EmulatorOptions& options) : cuda(options), api(cuda.api()) {
  Must(api.cuInit(0));
  Must(api.cuDevicePrimaryCtxRetain(&context, 0));
  Must(api.cuCtxPushCurrent(context));
  Must(api.cuModuleLoadData(&module, "image"));
  Must(api.cuStreamCreate(&first, CU_STREAM_NON_BLOCKING));
  Must(api.cuStreamCreate(&second, CU_STREAM_NON_BLOCKING));
}

TestRig::~TestRig() {
  cuda.ReleaseStreams();
  cuda.WaitUntilIdle();
  const std::vector<std::string> violations = cuda.violations();
  for (std::size_t i = violations_seen_; i < violations.size(); ++i) FAIL_CHECK(violations[i]);
}

float* TestRig::Allocate(std::size_t count) const {
  CUdeviceptr address = 0;
  Must(api.cuMemAlloc(&address, count * sizeof(float)));
  return std::bit_cast<float*>(address);
}

float* TestRig::Upload(const std::vector<float>& values) const {
  float* to = Allocate(values.size());
  Must(api.cuMemcpyHtoDAsync(AddressOf(to), values.data(), values.size() * sizeof(float), first));
  Must(api.cuStreamSynchronize(first));
  return to;
}

std::vector<float> TestRig::Download(const float* from, std::size_t count) const {
  std::vector<float> values(count);
  Must(api.cuMemcpyDtoHAsync(values.data(), AddressOf(from), count * sizeof(float), first));
  Must(api.cuStreamSynchronize(first));
  return values;
}

CUevent TestRig::Record(CUstream stream) const {
  CUevent event = nullptr;
  Must(api.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  Must(api.cuEventRecord(event, stream));
  return event;
}

CUfunction TestRig::Function(const char* name) const {
  CUfunction function = nullptr;
  Must(api.cuModuleGetFunction(&function, module, name));
  return function;
}

CUresult TestRig::Launch(const char* name, CUstream stream, TestParameters parameters,
                         unsigned blocks, unsigned threads) const {
  void* arguments[] = {&parameters};
  return api.cuLaunchKernel(Function(name), blocks, 1, 1, threads, 1, 1, 0, stream, arguments,
                            nullptr);
}

void TestRig::Add(CUstream stream, const float* in, float* out, int count, int stride) const {
  Must(Launch("TestAdd", stream, {in, out, count, stride, 1}));
}

bool TestRig::Reported(std::string_view text) {
  const std::vector<std::string> violations = cuda.violations();
  bool matches = violations_seen_ < violations.size();
  for (; violations_seen_ < violations.size(); ++violations_seen_) {
    UNSCOPED_INFO(violations[violations_seen_]);
    matches = matches && violations[violations_seen_].find(text) != std::string::npos;
  }
  return matches;
}

}  // namespace greenroom::cuda
