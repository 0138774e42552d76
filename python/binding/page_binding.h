#pragma once

#include <memory>

#include "base/scratch/scratch_file.h"
#include "python/binding/array.h"

namespace greenroom::python {

// A nameless file that Python reaches through its mapping: `TableFile`, and what `swap_memory`
// gives. Making one needs the GIL.
struct MappedSwapFile {
  MappedSwapFile(nb::handle directory, Bytes size, ScratchFile::Access access);

  // Its bytes, which keep the file alive.
  Array Memory() const;

  std::shared_ptr<ScratchFile> file;
};

}  // namespace greenroom::python
