#pragma once

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <cstdint>

#include "base/file.h"

namespace greenroom {

// Lets protobuf read an InputFile from its start. `file` must outlive it.
class InputStream final : private google::protobuf::io::CopyingInputStream {
 public:
  explicit InputStream(const InputFile& file) : file_(file) {}

  google::protobuf::io::ZeroCopyInputStream* bytes() { return &adaptor_; }
  bool failed() const { return failed_; }

 private:
  int Read(void* buffer, int size) override {
    const std::uint64_t start = position_;
    const int length = Skip(size);
    failed_ |=
        !file_.Read(start, {static_cast<std::byte*>(buffer), static_cast<size_t>(length)}).ok();
    return failed_ ? -1 : length;
  }

  int Skip(int count) override {
    const std::uint64_t length = std::min<std::uint64_t>(count, file_.size() - position_);
    position_ += length;
    return static_cast<int>(length);
  }

  const InputFile& file_;
  std::uint64_t position_ = 0;
  bool failed_ = false;
  google::protobuf::io::CopyingInputStreamAdaptor adaptor_{this};
};

}  // namespace greenroom
