// Memory that is mapped from files, for a host that keeps its resident memory small.

#include "base/fork_witness.h"
#include "base/scratch/pages.h"
#include "base/scratch/scratch_file.h"
#include "python/binding/array.h"
#include "python/binding/bindings.h"
#include "python/binding/exceptions.h"
#include "python/binding/graph_binding.h"

namespace greenroom::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

const void* At(std::uintptr_t address) {
  return reinterpret_cast<const void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Array SwapMemory(nb::handle directory, std::int64_t size) {
  const TensorType type{DType::kUint8, {size}};
  Check(type.Check());
  const std::shared_ptr<ScratchFile> file(
      new ScratchFile(Check(ScratchFile::Create(ToPath(directory), type.bytes()))),
      DeleteUnlessForked());
  ScratchFile::Lend(file->mapping().get());
  return {Tensor(type.dtype, Layout::Dense(type.dims), {file, file->mapping().get()})};
}

}  // namespace

void BindPages(nb::module_& module) {
  module.def("swap_memory", SwapMemory, "directory"_a, "size"_a);
  module.def(
      "is_mapped_from_file",
      [](std::uintptr_t address, size_t size) {
        return IsMappedFromFile(At(address), Bytes(size));
      },
      "address"_a, "size"_a);
  module.def(
      "drop_file_pages",
      [](std::uintptr_t address, size_t size) { DropFilePages(At(address), Bytes(size)); },
      "address"_a, "size"_a);
}

}  // namespace greenroom::python
