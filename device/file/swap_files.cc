#include "device/file/swap_files.h"

#include "base/scratch/pages.h"

namespace greenroom {

std::byte* SwapFiles::Acquire(Bytes size) {
  Result<ScratchFile> file = ScratchFile::Create(folder_, size);
  const std::scoped_lock lock(mutex_);
  last_error_ = file.status();
  if (!file.ok()) return nullptr;
  std::byte* const segment = file->mapping().get();
  files_.emplace(segment, *std::move(file));
  return segment;
}

void SwapFiles::Release(std::byte* segment, Bytes /*size*/) {
  const std::scoped_lock lock(mutex_);
  files_.erase(segment);
}

Status SwapFiles::health() const {
  const std::scoped_lock lock(mutex_);
  return last_error_;
}

const ScratchFile* SwapFiles::Find(const std::byte* address, Bytes size) const {
  const std::scoped_lock lock(mutex_);
  const auto next = files_.upper_bound(address);
  if (next == files_.begin()) return nullptr;
  const auto& [start, file] = *std::prev(next);
  return Bytes(address - start) + size <= file.size() ? &file : nullptr;
}

Status SwapFiles::Write(void* stored, const void* from, Bytes size) const {
  if (size.empty()) return {};
  const auto* const place = static_cast<std::byte*>(stored);
  const ScratchFile* const file = Find(place, size);
  if (file == nullptr) return CopyFromMapping(stored, from, size);
  return file->Write(place - file->mapping().get(),
                     {static_cast<const std::byte*>(from), size.count()});
}

Status SwapFiles::Read(void* to, const void* stored, Bytes size) const {
  if (size.empty()) return {};
  const auto* const place = static_cast<const std::byte*>(stored);
  const ScratchFile* const file = Find(place, size);
  if (file == nullptr) return CopyFromMapping(to, stored, size);
  return file->Read(place - file->mapping().get(), {static_cast<std::byte*>(to), size.count()});
}

}  // namespace greenroom
