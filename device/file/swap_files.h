#pragma once

#include <map>
#include <mutex>
#include <string>

#include "base/scratch/scratch_file.h"
#include "memory/pool/segment_source.h"

namespace greenroom {

// Memory whose every segment is a ScratchFile in `folder`. The mapping gives it addresses, and lets
// the host view it. Thread-safe.
class SwapFiles final : public SegmentSource {
 public:
  explicit SwapFiles(std::string folder) : folder_(std::move(folder)) {}

  std::byte* Acquire(Bytes size) override;
  void Release(std::byte* segment, Bytes size) override;
  Bytes granularity() const override { return Bytes::KiB(4); }
  Bytes alignment() const override { return Bytes(64); }
  // Why the last Acquire failed, if it did.
  Status health() const override;

  // `stored` lies in a segment, or else is mapped from another file.
  Status Write(void* stored, const void* from, Bytes size) const;
  Status Read(void* to, const void* stored, Bytes size) const;

 private:
  // The file that holds all of the range, or null.
  const ScratchFile* Find(const std::byte* address, Bytes size) const;

  const std::string folder_;
  mutable std::mutex mutex_;
  std::map<const std::byte*, ScratchFile> files_;
  Status last_error_;
};

}  // namespace greenroom
