#include "tests/emulated_cuda/address_space.h"

#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <iterator>

namespace greenroom::cuda::emulated {
namespace {

constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr std::size_t kLargestReservation = std::size_t{1} << 46;

}  // namespace

Page& Storage::PageAt(std::size_t offset) {
  Page& page = pages[offset / kPageBytes];
  if (page.data == nullptr) {
    if (pinned == nullptr) page.owned.assign(kPageBytes, std::byte{kPoison});
    page.data = pinned == nullptr ? page.owned.data() : pinned + offset / kPageBytes * kPageBytes;
  }
  return page;
}

AddressSpace::~AddressSpace() {
  for (const auto& [begin, size] : reserved_) munmap(std::bit_cast<void*>(begin), size);
}

Address AddressSpace::Reserve(std::size_t size, std::size_t alignment) {
  if (size > kLargestReservation || alignment > kLargestReservation) return 0;
  const std::size_t padded = size + alignment + kPageBytes;
  void* start = mmap(nullptr, padded, PROT_NONE, kUnbacked, -1, 0);
  if (start == MAP_FAILED) return 0;
  const auto begin = std::bit_cast<Address>(start);
  reserved_[begin] = padded;
  return (begin + alignment - 1) / alignment * alignment;
}

bool AddressSpace::IsReserved(Address address) const {
  const auto after = reserved_.upper_bound(address);
  return after != reserved_.begin() && address - std::prev(after)->first < std::prev(after)->second;
}

bool AddressSpace::OpenToHost(Address begin, std::size_t size) {
  void* start = std::bit_cast<void*>(begin);
  if (mprotect(start, size, PROT_READ | PROT_WRITE) != 0) return false;
  std::memset(start, kPoison, size);
  return true;
}

void AddressSpace::CloseToHost(Address begin, std::size_t size) {
  void* start = std::bit_cast<void*>(begin);
  madvise(start, size, MADV_DONTNEED);
  mprotect(start, size, PROT_NONE);
}

void AddressSpace::Insert(Mapping mapping) {
  const Address begin = mapping.begin;
  mappings_[begin] = std::make_shared<Mapping>(std::move(mapping));
}

void AddressSpace::Erase(Mapping& mapping) {
  mapping.live = false;
  mappings_.erase(Address{mapping.begin});
}

std::shared_ptr<Mapping> AddressSpace::Find(Address address) const {
  const auto after = mappings_.upper_bound(address);
  if (after == mappings_.begin() || address >= std::prev(after)->second->end()) return nullptr;
  return std::prev(after)->second;
}

bool AddressSpace::AnyMapped(Address begin, std::size_t size) const {
  const auto next = mappings_.lower_bound(begin);
  return Find(begin) != nullptr || (next != mappings_.end() && next->first - begin < size);
}

std::vector<std::shared_ptr<Mapping>> AddressSpace::Covering(Address begin,
                                                             std::size_t size) const {
  std::vector<std::shared_ptr<Mapping>> found;
  for (Address at = begin; at - begin < size; at = found.back()->end()) {
    found.push_back(Find(at));
    if (found.back() == nullptr) return {};
  }
  return found;
}

}  // namespace greenroom::cuda::emulated
