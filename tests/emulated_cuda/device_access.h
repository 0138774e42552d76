// How an executing operation reads and writes device addresses. Each access is translated, checked
// and noted for the race check. One operation executes at a time, and only it may call these.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

namespace greenroom::cuda::emulated {

// Thrown to end an operation. Its context is then lost.
struct DeviceFault {
  enum class Kind : std::uint8_t { kIllegalAddress, kMisalignedAddress, kIllegalInstruction };
  Kind kind;
  std::string what;
};

// A page that the operation has touched lately.
struct Translation {
  static constexpr int kPageShift = 12;
  static constexpr std::size_t kCached = 256;

  // Folding keeps tensors that lie a power of two apart out of each other's slots.
  static std::size_t Slot(std::uintptr_t page) { return (page ^ page >> 8) % kCached; }

  std::uintptr_t page = 0;
  std::size_t size = 0;  // Less than a page at the end of an allocation.
  std::byte* data = nullptr;
  std::uint64_t* touched = nullptr;  // A bit for each byte.
};

inline Translation translations[2][Translation::kCached];  // For reads, then for writes.

void ReadDevice(void* to, std::uintptr_t from, std::size_t size, std::size_t alignment = 1);
void WriteDevice(std::uintptr_t to, const void* from, std::size_t size, std::size_t alignment = 1);

// From now on the operation may not write a byte that it has read so far.
void ProtectInputs();

// Where the T at `address` is kept; null if the slow path must decide.
template <class T, bool kWrite>
[[gnu::always_inline]] inline std::byte* TouchCached(std::uintptr_t address) {
  // Only a naturally aligned value is sure to stay within one word of the mask.
  if constexpr (sizeof(T) != alignof(T) || sizeof(T) > 32) {
    return nullptr;
  } else {
    const std::uintptr_t page = address >> Translation::kPageShift;
    const std::size_t offset = address - (page << Translation::kPageShift);
    const Translation& cached = translations[kWrite][Translation::Slot(page)];
    if (cached.page != page || offset + sizeof(T) > cached.size || offset % sizeof(T) != 0) {
      return nullptr;
    }
    cached.touched[offset / 64] |= ((std::uint64_t{1} << sizeof(T)) - 1) << offset % 64;
    return cached.data + offset;
  }
}

template <class T>
T LoadDevice(std::uintptr_t address) {
  T value;
  if (const std::byte* data = TouchCached<T, false>(address)) [[likely]] {
    std::memcpy(&value, data, sizeof(T));
  } else {
    ReadDevice(&value, address, sizeof(T), alignof(T));
  }
  return value;
}

template <class T>
void StoreDevice(std::uintptr_t address, const T& value) {
  if (std::byte* data = TouchCached<T, true>(address)) [[likely]] {
    std::memcpy(data, &value, sizeof(T));
  } else {
    WriteDevice(address, &value, sizeof(T), alignof(T));
  }
}

}  // namespace greenroom::cuda::emulated
