#pragma once

#include <cstddef>

#include "base/bytes.h"
#include "base/status.h"

namespace greenroom {

// Where a pool gets its memory: the system's or the driver's allocator. The pool makes one call at
// a time.
class SegmentSource {
 public:
  virtual ~SegmentSource() = default;

  // `size` is a multiple of granularity(). Null if the device has no such memory left.
  virtual std::byte* Acquire(Bytes size) = 0;
  virtual void Release(std::byte* segment, Bytes size) = 0;

  virtual Bytes granularity() const = 0;
  // What every block is aligned to. It divides granularity().
  virtual Bytes alignment() const = 0;

  // Whether Release also takes part of a segment, cut at multiples of granularity().
  virtual bool divisible() const { return false; }
  // An error if Acquire fails for a reason other than a lack of memory.
  virtual Status health() const { return {}; }
};

}  // namespace greenroom
