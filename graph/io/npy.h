// NumPy's .npy format.
#pragma once

#include <cstdint>
#include <string>

#include "base/file.h"
#include "base/status.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// An open file of format version 1 to 3, in either element order and either byte order. It gives
// dense tensors. Thread-safe.
class NpyFile {
 public:
  static Result<NpyFile> Open(const std::string& path);

  const TensorType& type() const { return header_.type; }
  // A part of the first axis, which must lie within it. A scalar has one row.
  Result<Tensor> ReadRows(std::int64_t first, std::int64_t count) const;

  struct Header {
    TensorType type;
    bool big_endian = false;
    bool column_major = false;
    std::uint64_t data_start = 0;
  };

  const Header& header() const { return header_; }

 private:
  NpyFile(InputFile file, Header header) : file_(std::move(file)), header_(std::move(header)) {}

  InputFile file_;
  Header header_;
};

Result<Tensor> ReadNpy(const std::string& path);

// The contents of a version 1 file. NumPy has no bfloat16 or storage types, so those are refused.
Result<std::string> EncodeNpy(const Tensor& tensor);

}  // namespace greenroom
