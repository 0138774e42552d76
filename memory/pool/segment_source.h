#pragma once

#include <cstddef>

#include "base/bytes.h"
#include "base/status.h"

namespace greenroom {

// Separates addresses from the memory behind them. Addresses and sizes are whole pages, of the
// granularity of the source that it belongs to.
class Pager {
 public:
  virtual ~Pager() = default;

  // A segment with no memory behind it, which goes back through SegmentSource::Release whatever is
  // mapped in it by then. Null if there are no such addresses to spare.
  virtual std::byte* Reserve(Bytes size) = 0;
  // How many addresses are worth reserving at a time.
  virtual Bytes range_size() const = 0;

  // Both take pages within one segment, reserved or acquired. Map backs all of them or none.
  virtual bool Map(std::byte* pages, Bytes size) = 0;
  virtual void Unmap(std::byte* pages, Bytes size) = 0;
};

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

  // Null if segments come and go only whole. The source owns it.
  virtual Pager* pager() { return nullptr; }
  // An error if Acquire or Map fails for a reason other than a lack of memory.
  virtual Status health() const { return {}; }
};

}  // namespace greenroom
