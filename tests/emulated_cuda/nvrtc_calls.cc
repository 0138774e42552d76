// A stand-in for NVRTC, whose machine code is the source itself.
#include <algorithm>
#include <span>
#include <string>

#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/grid.h"

namespace greenroom::cuda::emulated {
namespace {

constexpr nvrtcResult kBadProgram = NVRTC_ERROR_INVALID_PROGRAM;

struct Program : Object {
  std::string source;
  std::string image;  // Empty until it is compiled.
};

void Create(Call& call, nvrtcProgram* result, const char* source, const char* /*name*/, int headers,
            const char* const* /*texts*/, const char* const* /*names*/) {
  Require(source != nullptr && headers == 0, NVRTC_ERROR_INVALID_INPUT, "it takes one text");
  auto program = std::make_shared<Program>();
  program->source = source;
  Out(result, kBadProgram) = call.Add<nvrtcProgram>(std::move(program));
}

void Destroy(Call& call, nvrtcProgram* program) {
  call.Remove<Program>(std::exchange(Out(program, kBadProgram), nullptr), kBadProgram);
}

void Compile(Call& call, nvrtcProgram handle, int count, const char* const* options) {
  Program& program = *call.Find<Program>(handle, kBadProgram);
  const std::string target =
      "--gpu-architecture=sm_" + std::to_string(call.machine.options.major * 10);
  Require(std::ranges::count(std::span(options, count), target) == 1, NVRTC_ERROR_INVALID_OPTION,
          "machine code is made only for a real architecture, and runs only on that one");
  Require(program.source.find("#include") == std::string::npos, NVRTC_ERROR_COMPILATION,
          "it has no headers to include");
  program.image = std::string(kSourceImage) + program.source + '\0';
  ++call.machine.counters.compilations;
}

const std::string& ImageOf(const Call& call, nvrtcProgram handle) {
  const std::string& image = call.Find<Program>(handle, kBadProgram)->image;
  Require(!image.empty(), kBadProgram, "the program has not been compiled");
  return image;
}

void GetSize(Call& call, nvrtcProgram handle, std::size_t* size) {
  Out(size, NVRTC_ERROR_INVALID_INPUT) = ImageOf(call, handle).size();
}

void GetImage(Call& call, nvrtcProgram handle, char* image) {
  std::ranges::copy(ImageOf(call, handle), image);
}

}  // namespace

void BindNvrtcCalls(Api& api) {
  api.nvrtcVersion = [](int* major, int* minor) {
    *major = CUDA_VERSION / 1000;
    *minor = 0;
    return NVRTC_SUCCESS;
  };
  api.nvrtcGetErrorString = [](nvrtcResult) { return "NVRTC_ERROR"; };
  api.nvrtcGetProgramLogSize = [](nvrtcProgram, std::size_t* size) {
    *size = 1;
    return NVRTC_SUCCESS;
  };
  api.nvrtcGetProgramLog = [](nvrtcProgram, char* log) {
    *log = '\0';
    return NVRTC_SUCCESS;
  };
  GR_BIND(nvrtcCreateProgram, Create);
  GR_BIND(nvrtcDestroyProgram, Destroy);
  GR_BIND(nvrtcCompileProgram, Compile);
  GR_BIND(nvrtcGetCUBINSize, GetSize);
  GR_BIND(nvrtcGetCUBIN, GetImage);
}

}  // namespace greenroom::cuda::emulated
