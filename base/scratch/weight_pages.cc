#include "base/scratch/weight_pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/errors.h"
#include "base/scratch/pages.h"
#include "base/scratch/scratch_file.h"

namespace greenroom {
namespace {

constexpr Bytes kLargestSharedRange = Bytes::MiB(256);

void Unmap(void* start, size_t size) {
  // Making a hole fails once the process has as many mappings as it may.
  if (size > 0 && munmap(start, size) != 0) madvise(start, size, MADV_DONTNEED);
}

// The deleter, by which storage from this file is also recognised.
struct Pages {
  void* start;
  size_t size;
  bool of_a_file;
  // Only for WeightPages, and reached through Place. One thread wins the right to move a block.
  enum class Where : std::uint8_t { kInMemory, kMoving, kMoved } where = Where::kInMemory;
  std::shared_ptr<void> owner;  // If set, it unmaps the pages.

  std::atomic_ref<Where> Place() { return std::atomic_ref(where); }
  void operator()(void* /*data*/) { owner != nullptr ? owner.reset() : Unmap(start, size); }
};

}  // namespace

std::shared_ptr<void> WeightPages::Allocate(Bytes size, Bytes expected) {
  const size_t rounded = size.RoundedUpTo(Bytes(PageSize())).count();
  if (std::cmp_less(end_ - next_, rounded)) {
    ReleaseSpare();
    const Bytes shared = std::min(expected, kLargestSharedRange).RoundedUpTo(kHugePage);
    const size_t range = (std::max(Bytes(rounded), shared) + kHugePage).count();
    void* const memory =
        mmap(nullptr, range, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    madvise(memory, range, MADV_HUGEPAGE);
    const size_t skipped = DistanceToMultiple(memory, kHugePage.count());
    Unmap(memory, skipped);
    next_ = static_cast<std::byte*>(memory) + skipped;
    end_ = static_cast<std::byte*>(memory) + range;
  }
  std::byte* const block = std::exchange(next_, next_ + rounded);
  return {block, Pages{block, rounded, /*of_a_file=*/false}};
}

void WeightPages::ReleaseSpare() {
  Unmap(next_, end_ - next_);
  next_ = end_ = nullptr;
}

Bytes MovableSize(const std::shared_ptr<void>& storage) {
  Pages* const pages = std::get_deleter<Pages>(storage);
  const bool movable =
      pages != nullptr && !pages->of_a_file && pages->Place().load() == Pages::Where::kInMemory;
  return Bytes(movable ? pages->size : 0);
}

Status MoveToFile(std::span<const std::shared_ptr<void>> blocks, const std::string& folder) {
  Bytes total;
  for (const std::shared_ptr<void>& block : blocks) total += MovableSize(block);
  if (total.empty()) return {};
  GR_ASSIGN(const ScratchFile file, ScratchFile::Create(folder, total));
  std::uint64_t offset = 0;
  for (const std::shared_ptr<void>& block : blocks) {
    if (MovableSize(block).empty()) continue;
    Pages& pages = *std::get_deleter<Pages>(block);
    auto expected = Pages::Where::kInMemory;
    if (!pages.Place().compare_exchange_strong(expected, Pages::Where::kMoving)) continue;
    const Status moved = file.TakeOver(offset, {static_cast<std::byte*>(pages.start), pages.size});
    pages.Place().store(moved.ok() ? Pages::Where::kMoved : Pages::Where::kInMemory);
    GR_TRY(moved);
    offset += pages.size;
  }
  return {};
}

void DropIfMoved(const std::shared_ptr<void>& storage) {
  Pages* const pages = std::get_deleter<Pages>(storage);
  if (pages != nullptr && pages->Place().load() == Pages::Where::kMoved)
    DropPages(pages->start, Bytes(pages->size));
}

std::shared_ptr<void> MapWeight(const InputFile& file, std::uint64_t offset, Bytes size) {
  const size_t before = offset % PageSize();
  const size_t length = before + size.count();
  void* const start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file.descriptor(),
                           static_cast<off_t>(offset - before));
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(start) + before, Pages{start, length, /*of_a_file=*/true}};
}

std::shared_ptr<void> AsMappedWeight(std::shared_ptr<void> mapping, Bytes size) {
  void* const start = mapping.get();
  return {start, Pages{start, size.count(), /*of_a_file=*/true, Pages::Where::kInMemory,
                       std::move(mapping)}};
}

bool IsMappedWeight(const std::shared_ptr<void>& storage) {
  const Pages* const pages = std::get_deleter<Pages>(storage);
  return pages != nullptr && pages->of_a_file;
}

void KeepInSmallPages(const std::shared_ptr<void>& mapped) {
  if (const Pages* const pages = std::get_deleter<Pages>(mapped))
    madvise(pages->start, pages->size, MADV_NOHUGEPAGE);
}

void DiscardPages(const std::shared_ptr<void>& storage, const void* data, Bytes size) {
  Pages* const pages = std::get_deleter<Pages>(storage);
  if (pages == nullptr) return DropFilePages(data, size);
  if (pages->of_a_file || pages->Place().load() == Pages::Where::kMoved || storage.use_count() == 1)
    DropPages(data, size);
}

}  // namespace greenroom
