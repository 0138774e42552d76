#pragma once

#include <xmmintrin.h>

namespace greenroom {

// Gives this thread IEEE 754's default arithmetic while it lives: subnormal numbers are kept,
// results round to nearest, and nothing traps. The mode belongs to a thread, and the host may have
// changed that of the one it lends us. A result would then depend on which thread computed it.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (differs()) _mm_setcsr(kDefault);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (differs()) _mm_setcsr(hosts_);
  }

 private:
  static constexpr unsigned kDefault = _MM_MASK_MASK;

  bool differs() const { return (hosts_ & ~unsigned{_MM_EXCEPT_MASK}) != kDefault; }

  const unsigned hosts_ = _mm_getcsr();
};

}  // namespace greenroom
