// An entry is a hash of the rest in hexadecimal, the key's length likewise, the key and the value.

#include "base/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <tuple>
#include <vector>

#include "base/file.h"
#include "base/text.h"

namespace greenroom {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigits = 16;

std::string Hexadecimal(size_t number) { return Format("{:0{}x}", number, kDigits); }
std::string HashOf(std::string_view text) {
  return Hexadecimal(std::hash<std::string_view>()(text));
}
std::string Heading(std::string_view key) { return Hexadecimal(key.size()).append(key); }

bool IsPrivate(const std::string& folder) {
  struct stat found{};
  return stat(folder.c_str(), &found) == 0 && found.st_uid == geteuid() &&
         (found.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

void Trim(const std::string& folder, Bytes limit) {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::error_code gone;
  for (fs::directory_iterator next(folder, gone); next != fs::directory_iterator();
       next.increment(gone)) {
    const std::uintmax_t size = next->file_size(gone);
    const std::string stem = next->path().stem().string();
    const bool is_ours =
        stem.size() == kDigits && stem.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (is_ours && !gone) entries.emplace_back(next->last_write_time(gone), size, next->path());
  }
  std::ranges::sort(entries, std::greater());
  Bytes total;
  for (const auto& [used, size, path] : entries) {
    total += Bytes(size);
    if (total > limit) fs::remove(path, gone);
  }
}

}  // namespace

DiskCache DiskCache::Named(std::string_view name) {
  for (const auto& [variable, below] :
       {std::pair("GREENROOM_CACHE_DIR", ""), std::pair("XDG_CACHE_HOME", "greenroom"),
        std::pair("HOME", ".cache/greenroom")}) {
    const char* const root = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    if (root != nullptr && *root != '\0') return {(fs::path(root) / below / name).string()};
    if (root != nullptr && *below == '\0') break;
  }
  return {};
}

std::optional<std::string> DiskCache::Read(std::string_view key) const {
  if (!IsPrivate(folder)) return std::nullopt;
  const Result<InputFile> file = InputFile::Open(folder + "/" + HashOf(key));
  if (!file.ok() || file->size() < kDigits || Bytes(file->size()) > limit) return std::nullopt;
  std::string entry(file->size(), '\0');
  if (!file->Read(0, std::as_writable_bytes(std::span(entry))).ok()) return std::nullopt;
  const std::string_view rest = std::string_view(entry).substr(kDigits);
  const std::string heading = Heading(key);
  if (!entry.starts_with(HashOf(rest)) || !rest.starts_with(heading)) return std::nullopt;
  futimens(file->descriptor(), nullptr);
  return std::string(rest.substr(heading.size()));
}

void DiskCache::Write(std::string_view key, std::string_view value) const {
  if (folder.empty()) return;
  std::error_code unwritable;
  fs::create_directories(fs::path(folder).parent_path(), unwritable);
  mkdir(folder.c_str(), S_IRWXU);
  if (!IsPrivate(folder)) return;
  const std::string rest = Heading(key).append(value);
  if (WriteFile(folder + "/" + HashOf(key), HashOf(rest) + rest).ok()) Trim(folder, limit);
}

}  // namespace greenroom
