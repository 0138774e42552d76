#include "device/cuda/loader.h"

#include <dlfcn.h>

#include <cstdlib>
#include <vector>

#include "base/errors.h"

namespace greenroom::cuda {
namespace {

struct Library {
  std::string name;
  std::string product;
  std::string remedy;
  void* handle = nullptr;

  Status Open(const std::vector<std::string>& other_folders) {
    handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle != nullptr) return {};
    const std::string reason = Printable(dlerror());  // NOLINT(concurrency-mt-unsafe)
    for (const std::string& folder : other_folders) {
      handle = dlopen((folder + "/" + name).c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle != nullptr) return {};
    }
    return Unavailable("CUDA needs {}, which cannot be loaded ({}). {}", product, reason, remedy);
  }

  Result<void*> Find(const char* symbol) const {
    if (void* const address = dlsym(handle, symbol)) return address;
    return Unavailable("{} is too old: {} has no {}. {}", product, name, symbol, remedy);
  }
};

std::vector<std::string> ToolkitFolders() {
  std::vector<std::string> folders;
  const char* const home = std::getenv("CUDA_HOME");  // NOLINT(concurrency-mt-unsafe)
  if (home != nullptr && *home != '\0')
    folders = {Format("{}/lib64", home), Format("{}/lib", home)};
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

}  // namespace

// Through a second macro, so that the symbol is the versioned name that cuda.h substitutes.
#define GR_SYMBOL(name) #name
#define GR_LOAD(name)                                              \
  {                                                                \
    GR_ASSIGN(void* const address, library.Find(GR_SYMBOL(name))); \
    api.name = reinterpret_cast<decltype(api.name)>(address);      \
  }

Status LoadDriver(Api& api, const LibraryNames& names) {
  Library library{
      names.driver, "the NVIDIA driver",
      Format("Install a driver for CUDA {}, or use the cpu device", CUDA_VERSION / 1000)};
  GR_TRY(library.Open({}));
  GR_CUDA_DRIVER_FUNCTIONS(GR_LOAD)
  return {};
}

Status LoadMathLibraries(Api& api, const LibraryNames& names) {
  const std::vector<std::string> folders = ToolkitFolders();
  const std::string remedy = "Install it, and add its folder to LD_LIBRARY_PATH or set CUDA_HOME";
  Library library{names.cublas, Format("cuBLAS {}", CUBLAS_VER_MAJOR), remedy};
  GR_TRY(library.Open(folders));
  GR_CUBLASLT_FUNCTIONS(GR_LOAD)
  // cuDNN looks for NVRTC too, and finds it loaded.
  library = {names.nvrtc, Format("NVRTC {}", CUDA_VERSION / 1000), remedy};
  GR_TRY(library.Open(folders));
  GR_NVRTC_FUNCTIONS(GR_LOAD)
  library = {names.cudnn, Format("cuDNN {}", CUDNN_MAJOR), remedy};
  GR_TRY(library.Open(folders));
  GR_CUDNN_FUNCTIONS(GR_LOAD)
  return {};
}

}  // namespace greenroom::cuda
