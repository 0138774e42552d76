#include "device/collective/mpi_library.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "device/collective/shared_library.h"

namespace greenroom::mpi {
namespace {

namespace fs = std::filesystem;

constexpr char kName[] = "libmpi.so.40";

std::string Environment(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

// A rank works only with the library of the launcher that started it: its parent, as a rule.
std::vector<std::string> BesideLaunchers() {
  std::vector<fs::path> programs;
  std::error_code unreadable;
  const fs::path parent = fs::read_symlink(Format("/proc/{}/exe", getppid()), unreadable);
  for (const char* const launcher : {"prte", "prted", "prterun", "orted", "orterun", "mpirun"}) {
    if (parent.filename() == launcher) programs.push_back(parent);
  }
  const std::string folders = Environment("PATH");
  for (size_t begin = 0; begin < folders.size();) {
    const size_t end = std::min(folders.find(':', begin), folders.size());
    const fs::path found =
        fs::canonical(fs::path(folders.substr(begin, end - begin)) / "mpirun", unreadable);
    if (!unreadable && folders[begin] == '/') programs.push_back(found);
    begin = end + 1;
  }
  std::vector<std::string> libraries;
  for (const fs::path& program : programs) {
    for (const char* const folder : {"lib", "lib64"}) {
      const fs::path library = program.parent_path().parent_path() / folder / kName;
      if (fs::exists(library, unreadable)) libraries.push_back(library);
    }
  }
  return libraries;
}

// Global, because MPI's plug-ins look for its symbols there.
Result<SharedLibrary> Open() {
  Result<SharedLibrary> loaded = SharedLibrary::Open({kName}, RTLD_GLOBAL | RTLD_NOLOAD);
  if (loaded.ok()) return loaded;
  if (const std::string chosen = Environment("GREENROOM_MPI_LIBRARY"); !chosen.empty())
    return SharedLibrary::Open({chosen}, RTLD_GLOBAL);
  std::vector<std::string> paths = BesideLaunchers();
  paths.emplace_back(kName);
  return SharedLibrary::Open(paths, RTLD_GLOBAL);
}

Result<Api> Bind() {
  GR_ASSIGN(SharedLibrary library, Open());
  Api api{};
  library.Find("ompi_mpi_comm_world", api.world);
  library.Find("ompi_mpi_errors_return", api.errors_return);
  library.Find("ompi_mpi_op_sum", api.sum);
  library.Find("ompi_mpi_op_max", api.max);
  library.Find("ompi_mpi_op_min", api.min);
  library.Find("ompi_mpi_float", api.float32);
  library.Find("ompi_mpi_double", api.float64);
  library.Find("ompi_mpi_int8_t", api.int8);
  library.Find("ompi_mpi_uint8_t", api.uint8);
  library.Find("ompi_mpi_uint16_t", api.uint16);
  library.Find("ompi_mpi_int32_t", api.int32);
  library.Find("ompi_mpi_int64_t", api.int64);
  library.Find("MPI_Initialized", api.initialized);
  library.Find("MPI_Finalized", api.finalized);
  library.Find("MPI_Init_thread", api.init_thread);
  library.Find("MPI_Query_thread", api.query_thread);
  library.Find("MPI_Finalize", api.finalize);
  library.Find("MPI_Error_string", api.error_string);
  library.Find("MPI_Comm_rank", api.comm_rank);
  library.Find("MPI_Comm_size", api.comm_size);
  library.Find("MPI_Comm_idup", api.comm_idup);
  library.Find("MPI_Comm_free", api.comm_free);
  library.Find("MPI_Comm_set_errhandler", api.comm_set_errhandler);
  library.Find("MPI_Op_create", api.op_create);
  library.Find("MPI_Op_free", api.op_free);
  library.Find("MPI_Test", api.test);
  library.Find("MPI_Ibarrier", api.ibarrier);
  library.Find("MPI_Ibcast", api.ibcast);
  library.Find("MPI_Iallreduce", api.iallreduce);
  library.Find("MPI_Ireduce_scatter_block", api.ireduce_scatter_block);
  library.Find("MPI_Iallgather", api.iallgather);
  GR_TRY(library.status());
  return api;
}

}  // namespace

Status Api::Check(int code, std::string_view call) const {
  if (code == 0) return {};
  constexpr size_t kLongestText = 1024;
  std::string text(kLongestText, '\0');
  int length = 0;
  if (error_string(code, text.data(), &length) != 0) length = 0;
  text.resize(length);
  return Failed("{} failed with error {}: {}", call, code, Printable(text));
}

Result<Api> Load() {
  Result<Api> api = Bind();
  if (api.ok()) return api;
  return Unavailable(
      "Open MPI cannot be loaded ({}). Start the program with Open MPI's mpirun, or set "
      "GREENROOM_MPI_LIBRARY to its {}",
      api.status().message(), kName);
}

}  // namespace greenroom::mpi
