#include "tests/emulated_cuda/footprint.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "base/text.h"

namespace greenroom::cuda::emulated {
namespace {

static_assert(kPageBytes == std::size_t{1} << Translation::kPageShift);

Footprint* executing = nullptr;

const char* Verb(bool write) { return write ? "writes" : "reads"; }

std::optional<std::size_t> FirstShared(const ByteMask& a, const ByteMask& b) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    if ((a[i] & b[i]) != 0) return i * 64 + std::countr_zero(a[i] & b[i]);
  }
  return std::nullopt;
}

bool IsEmpty(const ByteMask& mask) { return mask == ByteMask{}; }

void Remove(ByteMask& from, const ByteMask& bytes) {
  for (std::size_t i = 0; i < from.size(); ++i) from[i] &= ~bytes[i];
}

void Mark(std::uint64_t* mask, std::size_t begin, std::size_t end) {
  while (begin < end) {
    const std::size_t count = std::min(end - begin, 64 - begin % 64);
    mask[begin / 64] |= ~std::uint64_t{0} >> (64 - count) << begin % 64;
    begin += count;
  }
}

// Calls `copy(data, done, count)` for each page of a range.
template <class Copy>
void ForEachPage(Address begin, std::size_t size, std::size_t alignment, bool write,
                 const Copy& copy) {
  if (begin % alignment != 0) {
    throw DeviceFault{
        DeviceFault::Kind::kMisalignedAddress,
        Format("misaligned address: it {} {} bytes at {:#x}", Verb(write), size, begin)};
  }
  for (std::size_t done = 0; done < size;) {
    const Translation& page = executing->Translate(begin + done, write);
    const std::size_t offset = (begin + done) % kPageBytes;
    const std::size_t count = std::min(size - done, page.size - offset);
    Mark(page.touched, offset, offset + count);
    copy(page.data + offset, done, count);
    done += count;
  }
}

}  // namespace

void ReadDevice(void* to, Address from, std::size_t size, std::size_t alignment) {
  ForEachPage(from, size, alignment, false, [&](std::byte* data, std::size_t done, std::size_t n) {
    std::memcpy(static_cast<std::byte*>(to) + done, data, n);
  });
}

void WriteDevice(Address to, const void* from, std::size_t size, std::size_t alignment) {
  ForEachPage(to, size, alignment, true, [&](std::byte* data, std::size_t done, std::size_t n) {
    std::memcpy(data, static_cast<const std::byte*>(from) + done, n);
  });
}

void ProtectInputs() { executing->ProtectInputs(); }

Footprint::Footprint(Resolver resolve) : resolve_(std::move(resolve)) { executing = this; }

Footprint::~Footprint() {
  for (const auto& [address, touch] : touches_) {
    for (auto& cache : translations) cache[Translation::Slot(address / kPageBytes)] = {};
  }
  executing = nullptr;
}

const Mapping& Footprint::MappingAt(Address address, bool write) {
  for (const auto& mapping : resolved_[write]) {
    if (address >= mapping->begin && address < mapping->end()) return *mapping;
  }
  std::shared_ptr<Mapping> mapping = resolve_(address, write);
  if (mapping == nullptr) {
    throw DeviceFault{DeviceFault::Kind::kIllegalAddress,
                      Format("illegal address: it {} at {:#x}", Verb(write), address)};
  }
  return *resolved_[write].emplace_back(std::move(mapping));
}

const Translation& Footprint::Translate(Address address, bool write) {
  const Address number = address / kPageBytes;
  Translation& cached = translations[write][Translation::Slot(number)];
  if (cached.page == number && address % kPageBytes < cached.size) return cached;

  const Mapping& mapping = MappingAt(address, write);
  const Address begin = number * kPageBytes;
  Touch& touch = touches_[begin];
  if (touch.page == nullptr) touch.page = &mapping.storage->PageAt(begin - mapping.begin);
  cached = {.page = number,
            .size = std::min(kPageBytes, mapping.end() - begin),
            .data = touch.page->data,
            .touched = write ? touch.written.data() : touch.read.data()};
  return cached;
}

void Footprint::ProtectInputs() {
  for (auto& [address, touch] : touches_) touch.inputs = touch.read;
}

std::string Footprint::Commit(std::size_t stream, const Clock& clock, const char* name) {
  std::string conflict;
  for (auto& [address, touch] : touches_) {
    if (const auto byte = FirstShared(touch.inputs, touch.written); byte && conflict.empty()) {
      conflict = Format("{}: its output overlaps an input at {:#x}", name, address + *byte);
    }
    std::vector<Use>& uses = touch.page->uses;
    for (Use& use : uses) {
      if (clock[use.stream] >= use.tick) {
        // Whatever is ordered after this operation is ordered after that one too.
        Remove(use.bytes, touch.written);
        if (!use.write) Remove(use.bytes, touch.read);
        continue;
      }
      const auto written = FirstShared(use.bytes, touch.written);
      const auto byte = written || !use.write ? written : FirstShared(use.bytes, touch.read);
      if (byte && conflict.empty()) {
        conflict = Format("race: {} on stream {} {} {:#x}, which {} on stream {} {}, with no order",
                          name, stream, Verb(written.has_value()), address + *byte, use.name,
                          use.stream, Verb(use.write));
      }
    }
    std::erase_if(uses, [](const Use& use) { return IsEmpty(use.bytes); });
    if (!IsEmpty(touch.read)) uses.push_back({stream, clock[stream], name, false, touch.read});
    if (!IsEmpty(touch.written)) uses.push_back({stream, clock[stream], name, true, touch.written});
  }
  return conflict;
}

std::vector<std::shared_ptr<Mapping>> Footprint::mappings() const {
  std::vector<std::shared_ptr<Mapping>> all = resolved_[0];
  all.insert(all.end(), resolved_[1].begin(), resolved_[1].end());
  return all;
}

}  // namespace greenroom::cuda::emulated
