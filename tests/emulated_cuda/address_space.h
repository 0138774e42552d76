// The memory of the emulated devices, and the addresses at which it is seen.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tests/emulated_cuda/clock.h"

namespace greenroom::cuda::emulated {

using Address = std::uintptr_t;

inline constexpr std::size_t kPageBytes = 4096;
inline constexpr int kPoison = 0xff;  // NaN in every float format.

// A bit for each byte of a page.
using ByteMask = std::array<std::uint64_t, kPageBytes / 64>;

// The bytes of a page that an operation touched and that no later one has taken over.
struct Use {
  std::size_t stream;
  Tick tick;
  const char* name;
  bool write;
  ByteMask bytes;
};

struct Page {
  std::byte* data = nullptr;
  std::vector<std::byte> owned;
  std::vector<Use> uses;
};

// One physical allocation.
struct Storage {
  // Only the operation that is executing may call it. Device pages come into being when first
  // touched, so a large allocation costs nothing.
  Page& PageAt(std::size_t offset);

  int device = 0;
  std::size_t size = 0;
  std::byte* pinned = nullptr;  // Null for device memory.
  int references = 0;           // Its handle and its mappings.
  std::unordered_map<std::size_t, Page> pages;
};

struct Mapping {
  enum class Kind : std::uint8_t { kAllocation, kVirtual, kPinned };

  Address end() const { return begin + storage->size; }

  Kind kind = Kind::kAllocation;
  Address begin = 0;
  std::shared_ptr<Storage> storage;
  std::uint32_t readers = 0;  // A bit for each device whose kernels may read here.
  std::uint32_t writers = 0;
  bool live = true;
  Clock uses;  // The last operation of each stream that came through this mapping.
};

// Not thread-safe: the machine's mutex guards it.
class AddressSpace {
 public:
  AddressSpace() = default;
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;
  ~AddressSpace();

  // Addresses at which the host faults, with a gap behind them; 0 if there are none. They are never
  // handed out again, so a stale pointer stays illegal.
  Address Reserve(std::size_t size, std::size_t alignment);
  bool IsReserved(Address address) const;

  // Turns reserved addresses into poisoned host memory, and back.
  static bool OpenToHost(Address begin, std::size_t size);
  static void CloseToHost(Address begin, std::size_t size);

  void Insert(Mapping mapping);
  void Erase(Mapping& mapping);
  std::shared_ptr<Mapping> Find(Address address) const;
  bool AnyMapped(Address begin, std::size_t size) const;
  // The mappings that a range lies in, in order; none if it has a hole.
  std::vector<std::shared_ptr<Mapping>> Covering(Address begin, std::size_t size) const;

 private:
  std::map<Address, std::size_t> reserved_;
  std::map<Address, std::shared_ptr<Mapping>> mappings_;
};

}  // namespace greenroom::cuda::emulated
