#include "tests/emulated_cuda/fiber.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#endif

// Pushes the registers that a callee must preserve, and pops those of the other stack.
extern "C" void GreenroomSwitchStack(void** save, void* resume);
asm(R"(
  .pushsection .text
  .globl GreenroomSwitchStack
  .hidden GreenroomSwitchStack
  .type GreenroomSwitchStack, @function
GreenroomSwitchStack:
  .irp r, rbp, rbx, r12, r13, r14, r15
  push %\r
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp r, r15, r14, r13, r12, rbx, rbp
  pop %\r
  .endr
  ret
  .size GreenroomSwitchStack, . - GreenroomSwitchStack
  .popsection
)");

namespace greenroom::cuda::emulated {
namespace {

constexpr std::size_t kGuardBytes = 4096;
constexpr std::size_t kMappedBytes = std::size_t{256} << 10;
constexpr int kSavedRegisters = 6;

Fiber* leaving = nullptr;
Fiber* arriving = nullptr;
std::size_t stacks_made = 0;

#ifdef __SANITIZE_ADDRESS__
#define GR_WITH_ASAN(statement) statement
#else
#define GR_WITH_ASAN(statement)
#endif

}  // namespace

Fiber::~Fiber() {
  if (memory_ == nullptr) return;
  GR_WITH_ASAN(__asan_unpoison_memory_region(bottom_, size_));
  munmap(memory_, kMappedBytes);
}

void Fiber::Start(Body body) {
  if (memory_ == nullptr) {
    void* memory = mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    mprotect(memory, kGuardBytes, PROT_NONE);
    memory_ = static_cast<std::byte*>(memory);
    bottom_ = memory_ + kGuardBytes;
    size_ = kMappedBytes - kGuardBytes;
    // Stacks that all began at one offset in a page would fight for a few sets of the cache.
    stagger_ = stacks_made++ * 448 % 4096;
  }
  if (!finished_) {
    GR_WITH_ASAN(__asan_unpoison_memory_region(bottom_, size_));
  }
  finished_ = false;
  body_ = body;

  // From the top: a null return address, which also aligns the stack as a call would; where the
  // first switch returns to; and the registers that it pops.
  void** frame = reinterpret_cast<void**>(memory_ + kMappedBytes - stagger_) - kSavedRegisters - 2;
  std::fill_n(frame, kSavedRegisters + 2, nullptr);
  frame[kSavedRegisters] = reinterpret_cast<void*>(&Enter);
  stack_pointer_ = static_cast<void*>(frame);
}

void Fiber::SwitchTo(Fiber& next) {
  leaving = this;
  arriving = &next;
  GR_WITH_ASAN(void* fake_stack = nullptr);
  GR_WITH_ASAN(__sanitizer_start_switch_fiber(&fake_stack, next.bottom_, next.size_));
  GreenroomSwitchStack(&stack_pointer_, next.stack_pointer_);
  GR_WITH_ASAN(__sanitizer_finish_switch_fiber(fake_stack, &leaving->bottom_, &leaving->size_));
}

// It never returns, so the sanitizers must keep no record of its frame.
[[gnu::no_sanitize("address", "thread")]] void Fiber::Enter() {
  Fiber& self = *arriving;
  GR_WITH_ASAN(__sanitizer_finish_switch_fiber(nullptr, &leaving->bottom_, &leaving->size_));
  Fiber& next = self.body_();
  self.finished_ = true;
  leaving = &self;
  arriving = &next;
  GR_WITH_ASAN(__sanitizer_start_switch_fiber(nullptr, next.bottom_, next.size_));
  GreenroomSwitchStack(&self.stack_pointer_, next.stack_pointer_);
}

}  // namespace greenroom::cuda::emulated
