// A stack that can be left and resumed without a system call. For x86-64.
#pragma once

#include <cstddef>

namespace greenroom::cuda::emulated {

// Not thread-safe, and only one thread of the process may be running fibers at a time.
class Fiber {
 public:
  // Returns the fiber to continue with. It must not throw.
  using Body = Fiber& (*)();

  Fiber() = default;  // Until it is started, it stands for the stack of whoever leaves through it.
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // The next switch to this fiber calls `body`. Frames that were still on it are abandoned.
  void Start(Body body);
  // Called on the running fiber. Returns when another switches back.
  void SwitchTo(Fiber& next);

 private:
  static void Enter();

  Body body_ = nullptr;
  void* stack_pointer_ = nullptr;
  std::byte* memory_ = nullptr;
  std::size_t stagger_ = 0;
  bool finished_ = true;
  // The stack's bounds, for AddressSanitizer.
  const void* bottom_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace greenroom::cuda::emulated
