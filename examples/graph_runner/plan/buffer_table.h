// The CSV of `id,lower,upper,size` that `plan` reads, and writes back with offsets.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/status.h"
#include "memory/plan/plan_picture.h"

namespace greenroom::runner {

struct BufferTable {
  std::vector<PlanPicture::Buffer> buffers;
  std::int64_t first_time = 0;  // The file's time for the buffers' time 0; below 0, or 0.
  Bytes alignment{1};           // Satisfies every row of an `alignment` column.

  // The file's own columns but for `offset`, as plain CSV: the header, then a line for each buffer.
  std::vector<std::string> lines;
};

// An error names the file and the line.
Result<BufferTable> ReadBufferTable(const std::string& path);

// Lines like those of a BufferTable, for buffers that came from no file. Their ids are distinct.
std::vector<std::string> LinesOf(const std::vector<PlanPicture::Buffer>& buffers);

// The contents of a file: `lines`, with the offsets of `buffers` as a last column.
std::string WithOffsets(const std::vector<std::string>& lines,
                        const std::vector<PlanPicture::Buffer>& buffers);

}  // namespace greenroom::runner
