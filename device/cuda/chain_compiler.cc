#include "device/cuda/chain_compiler.h"

#include <array>
#include <memory>
#include <vector>

#include "base/errors.h"

namespace greenroom::cuda {

// The text of device_code/elementwise.cuh, with all that it includes.
extern const unsigned char kChainPreamble[];

Result<std::string> CompileChain(const Api& api, const std::string& source, int architecture,
                                 const DiskCache& cache) {
  const auto check = [&](nvrtcResult result, std::string_view call) {
    return result == NVRTC_SUCCESS
               ? Status()
               : Failed("{} failed with {}", call, api.nvrtcGetErrorString(result));
  };
  const std::string target = Format("--gpu-architecture=sm_{}", architecture);
  // As on the host, a product and a sum round separately.
  const std::array options = {target.c_str(), "--std=c++20", "--fmad=false",
                              "--device-as-default-execution-space"};
  const std::string text = reinterpret_cast<const char*>(kChainPreamble) + source;
  int major = 0;
  int minor = 0;
  GR_TRY(check(api.nvrtcVersion(&major, &minor), "nvrtcVersion"));
  const std::string key =
      Format("NVRTC {}.{} {}\n{}", major, minor,
             Join(std::vector<std::string>(options.begin(), options.end()), " "), text);
  if (std::optional<std::string> kept = cache.Read(key)) return *std::move(kept);

  nvrtcProgram program = nullptr;
  GR_TRY(check(api.nvrtcCreateProgram(&program, text.c_str(), "chain.cu", 0, nullptr, nullptr),
               "nvrtcCreateProgram"));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  size_t size = 0;
  if (api.nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    GR_TRY(check(api.nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize"));
    std::string log(size, '\0');
    GR_TRY(check(api.nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog"));
    return Unavailable("NVRTC {}.{} cannot compile for sm_{}: {}", major, minor, architecture,
                       Printable(log.substr(0, log.find('\0'))));
  }
  GR_TRY(check(api.nvrtcGetCUBINSize(program, &size), "nvrtcGetCUBINSize"));
  std::string image(size, '\0');
  GR_TRY(check(api.nvrtcGetCUBIN(program, image.data()), "nvrtcGetCUBIN"));
  cache.Write(key, image);
  return image;
}

}  // namespace greenroom::cuda
