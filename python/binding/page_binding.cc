// Memory that is mapped from files, for a host that keeps its resident memory small.

#include "python/binding/page_binding.h"

#include "base/fork_witness.h"
#include "base/scratch/pages.h"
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
  return MappedSwapFile(directory, type.bytes(), ScratchFile::Access::kBulk).Memory();
}

}  // namespace

MappedSwapFile::MappedSwapFile(nb::handle directory, Bytes size, ScratchFile::Access access)
    : file(new ScratchFile(Check(ScratchFile::Create(ToPath(directory), size, access))),
           DeleteUnlessForked()) {
  ScratchFile::Lend(file->mapping().get());
}

Array MappedSwapFile::Memory() const {
  const Dims dims{static_cast<std::int64_t>(file->size().count())};
  return {Tensor(DType::kUint8, Layout::Dense(dims), {file, file->mapping().get()})};
}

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
