// Checkpoints: safetensors files whose metadata holds a version, a step and a checksum.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "base/file.h"
#include "base/function_ref.h"
#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// The type of a few MiB of a table's rows, from `first` on. It has at least one row.
TensorType PieceOfTable(const TensorType& table, std::int64_t first);

// Asks `rows_of` for one tensor at a time, so that only one has to be in host memory. It may give
// only some rows from `first` on, and is then asked for the next.
using GiveRows = FunctionRef<Result<Tensor>(const std::string& name, std::int64_t first)>;
Status WriteCheckpointFile(const std::string& path, std::int64_t step, std::int64_t batches,
                           const std::map<std::string, TensorType>& types, GiveRows rows_of);

// A tensor that is left in its file, which stays open, because it may be larger than memory.
struct StoredTable {
  TensorType type;
  std::shared_ptr<const InputFile> file;
  std::uint64_t offset = 0;

  // Gives `take` one PieceOfTable after the other.
  Status ForEachPiece(FunctionRef<Status(std::int64_t first, const Tensor& rows)> take) const;
};

struct CheckpointContents {
  std::int64_t step = 0;
  std::int64_t batches = 0;
  std::map<std::string, StoredTable> tables;
};

// Gives `take` one tensor at a time, apart from those of the `tables` that have rows. It refuses a
// file of ours in which any byte has changed, but only at the end. Another tool's has no checksum,
// and its step is 0.
using TakeTensor = FunctionRef<Status(const std::string& name, const Tensor& value)>;
Result<CheckpointContents> ReadCheckpointFile(const std::string& path, TakeTensor take,
                                              const std::set<std::string>& tables = {});

}  // namespace greenroom
