// The pages of a range of this process's memory.
#pragma once

#include <cstddef>

#include "base/bytes.h"
#include "base/status.h"

namespace greenroom {

size_t PageSize();

// In bytes, up to the next address that is a multiple of `unit`.
size_t DistanceToMultiple(const void* address, size_t unit);

// Takes the whole pages of the range out of the resident memory. Those that are no file's read as
// zeros afterwards.
void DropPages(const void* data, Bytes size);

// The same, but only if the range is large and mapped from a file, so the contents stay. Nobody may
// write to it meanwhile.
void DropFilePages(const void* data, Bytes size);

// Whether the range is one whose pages DropFilePages takes.
bool IsMappedFromFile(const void* data, Bytes size);

// Copies from such a range, of which little is resident at any time. A file that has been shortened
// gives an error instead of a signal.
Status CopyFromMapping(void* to, const void* from, Bytes size);

}  // namespace greenroom
