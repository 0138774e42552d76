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

Status SwapFiles::Copy(void* to, const void* from, Bytes size) const {
  const std::span target(static_cast<std::byte*>(to), size.count());
  const std::span source(static_cast<const std::byte*>(from), size.count());
  if (size.empty()) return {};
  if (const ScratchFile* const file = Find(target.data(), size))
    return file->Write(target.data() - file->mapping().get(), source);
  if (const ScratchFile* const file = Find(source.data(), size))
    return file->Read(source.data() - file->mapping().get(), target);
  return CopyFromMapping(to, from, size);
}

}  // namespace greenroom
