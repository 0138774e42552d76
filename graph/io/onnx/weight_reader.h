#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/function_ref.h"
#include "base/scratch/weight_pages.h"
#include "graph/io/onnx/load_options.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// Brings the tensors that are not inside a model's messages from their files: to memory, to swap
// files, or as mappings. It gathers the reads, so that several threads can share them. Not
// thread-safe.
class WeightReader {
 public:
  // `own` is the model's open file, if ParseWithoutWeights made the messages. It must outlive this.
  explicit WeightReader(const InputFile* own = nullptr, std::string swap_directory = "",
                        const LoadOptions& options = {})
      : own_(own), swap_directory_(std::move(swap_directory)), options_(options) {}

  // The file that a `location` of external data names. It lasts until the next call.
  Result<const InputFile*> Open(const std::string& location,
                                FunctionRef<Result<std::string>()> find_path);

  // Names the tensors of which a run reads only some rows. A large one is copied to a nameless
  // file if there is room, so that only those rows become resident.
  void set_lookup_tables(std::set<std::string> names) { lookup_tables_ = std::move(names); }

  // The elements may arrive only with Finish. One that is `temporary` goes to no swap file.
  Result<Tensor> Read(const std::string& name, const InputFile& source, std::uint64_t offset,
                      const TensorType& type, bool temporary);
  Status Finish();

 private:
  struct Piece {
    const InputFile* source;
    std::uint64_t offset;
    std::span<std::byte> target;
    std::shared_ptr<void> storage;
  };

  const InputFile* const own_;
  const std::string swap_directory_;
  const LoadOptions options_;
  std::map<std::string, InputFile> files_;
  std::set<std::string> lookup_tables_;
  WeightPages pages_;
  std::vector<Piece> pieces_;
};

}  // namespace greenroom
