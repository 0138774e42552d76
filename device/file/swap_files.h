#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/status.h"
#include "memory/segment_source.h"

namespace greenroom {

// Memory whose every segment is a file in `folder`. A file has no name from the start, so nobody
// else can open it and it goes with the process, however that ends. Its blocks are reserved on the
// disk before they are used.
//
// The segments are mapped, which gives them addresses and lets the host view them, but Copy goes
// through the file: it adds nothing to the resident memory, and a fault of the disk is an error
// instead of a signal. Thread-safe.
class SwapFiles final : public SegmentSource {
 public:
  explicit SwapFiles(std::string folder) : folder_(std::move(folder)) {}

  std::byte* Acquire(Bytes size) override;
  void Release(std::byte* segment, Bytes size) override;
  Bytes granularity() const override { return Bytes::KiB(4); }
  Bytes alignment() const override { return Bytes(64); }
  // Why the last Acquire failed, if it did.
  Status health() const override;

  // One of the two sides lies in a segment.
  Status Copy(void* to, const void* from, Bytes size) const;

 private:
  struct File {
    int descriptor;
    Bytes size;
  };

  const std::string folder_;
  mutable std::mutex mutex_;
  std::map<const std::byte*, File> files_;
  Status last_error_;
};

}  // namespace greenroom
