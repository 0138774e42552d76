#include "base/scratch/scratch_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/function_ref.h"
#include "base/positioned_io.h"
#include "base/scratch/page_sweeper.h"
#include "base/scratch/pages.h"

namespace greenroom {
namespace {

Status CreateSwapDirectory(const std::string& folder) {
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (!error) return {};
  return Failed("cannot create the swap directory {}: {}", Quoted(folder), error.message());
}

int OpenNameless(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor >= 0 || errno != EOPNOTSUPP) return descriptor;
  std::string path = folder + "/greenroom-swap-XXXXXX";
  const int named = mkostemp(path.data(), O_CLOEXEC);
  if (named >= 0) unlink(path.c_str());
  return named;
}

// Returns an errno.
int Reserve(int descriptor, Bytes size) {
  if (!WithinFileLimit(size.count())) return EFBIG;
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(descriptor, 0, static_cast<off_t>(size.count()));
  return error;
}

// Returns an errno. A null `address` is set to wherever there is room.
int Map(std::byte*& address, size_t length, int sharing, int descriptor, size_t offset) {
  void* const memory = mmap(address, length, PROT_READ | PROT_WRITE,
                            sharing | MAP_NORESERVE | (address != nullptr ? MAP_FIXED : 0),
                            descriptor, static_cast<off_t>(offset));
  if (memory == MAP_FAILED) return errno;
  address = static_cast<std::byte*>(memory);
  return 0;
}

}  // namespace

class ScratchFile::State {
 public:
  State(std::string folder, Bytes size, Access access)
      : folder_(std::move(folder)), size_(size), access_(access) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    {
      const std::scoped_lock lock(All().mutex);
      All().by_address.erase(mapping_.get());
    }
    if (descriptor_ >= 0) close(descriptor_);
  }

  Bytes size() const { return size_; }
  const std::shared_ptr<std::byte>& mapping() const { return mapping_; }

  Status Open() {
    GR_TRY(NewFile(descriptor_));
    std::byte* address = nullptr;
    GR_TRY(Outcome("make", Map(address, size_.count(), MAP_SHARED, descriptor_, 0)));
    mapping_ = {address, [size = size_](std::byte* start) { munmap(start, size.count()); }};
    const std::scoped_lock lock(All().mutex);
    All().by_address[address] = this;
    return {};
  }

  // `transfer` takes the descriptor, and returns an errno.
  Status Transfer(std::string_view action, FunctionRef<int(int)> transfer) {
    while (true) {
      if (const std::shared_lock lock(transfers_); !frozen_)
        return Outcome(action, transfer(descriptor_));
      GR_TRY(Thaw());
    }
  }

  // Returns an errno. The page cache keeps what one call wrote as a unit, and a later write of a
  // few bytes takes time in proportion to its unit: twenty times as long in one of 2 MiB.
  int Write(int descriptor, std::uint64_t offset, std::span<const std::byte> from) const {
    const size_t unit = access_ == Access::kScattered ? Bytes::KiB(16).count() : from.size();
    int error = 0;
    for (size_t done = 0; error == 0 && done < from.size(); done += unit)
      error = WriteAt(descriptor, offset + done,
                      from.subspan(done, std::min(unit, from.size() - done)));
    return error;
  }

  static void Lend(const std::byte* address) {
    const std::scoped_lock lock(All().mutex);
    const auto next = All().by_address.upper_bound(address);
    if (next == All().by_address.begin()) return;
    const auto& [start, file] = *std::prev(next);
    if (Bytes(address - start) >= file->size_) return;
    file->sweeper_ = All().sweeper.lock();
    if (file->sweeper_ == nullptr)
      All().sweeper = file->sweeper_ = std::make_shared<PageSweeper>(Sweep);
  }

 private:
  // A fork concerns the whole process, so this is the process's. Its mutex is held across a fork.
  struct Registry {
    std::mutex mutex;
    std::map<const std::byte*, State*> by_address;
    std::weak_ptr<PageSweeper> sweeper;
  };

  static Registry& All() {
    static Registry* const kRegistry = [] {
      const auto in_parent = [] { All().mutex.unlock(); };
      const auto in_child = [] {
        All().sweeper.reset();
        All().mutex.unlock();
      };
      pthread_atfork(BeforeFork, in_parent, in_child);
      return new Registry();
    }();
    return *kRegistry;
  }

  // A frozen file's mapping holds writes that the file lacks.
  static void Sweep() {
    const std::scoped_lock lock(All().mutex);
    for (const auto& [start, file] : All().by_address) {
      if (file->sweeper_ == nullptr || file->frozen_) continue;
      DropPages(start, file->size_);
    }
  }

  // Both processes get a private mapping of a file that nobody writes to any more.
  static void BeforeFork() {
    All().mutex.lock();
    for (const auto& [start, file] : All().by_address) {
      if (file->sweeper_ == nullptr || file->frozen_) continue;
      const std::scoped_lock lock(file->transfers_);
      std::byte* address = file->mapping_.get();
      file->frozen_ = Map(address, file->size_.count(), MAP_PRIVATE, file->descriptor_, 0) == 0;
    }
  }

  // In pieces, so that the old file is never resident as a whole.
  Status Thaw() {
    const std::scoped_lock lock(All().mutex, transfers_);
    if (!frozen_) return {};
    int fresh = -1;
    Status status = NewFile(fresh);
    constexpr size_t kPiece = 8 << 20;
    for (size_t done = 0; status.ok() && done < size_.count(); done += kPiece) {
      std::byte* piece = mapping_.get() + done;
      const size_t length = std::min<size_t>(kPiece, size_.count() - done);
      const int error = Write(fresh, done, {piece, length});
      status = Outcome("copy", error != 0 ? error : Map(piece, length, MAP_SHARED, fresh, done));
    }
    if (status.ok()) std::swap(descriptor_, fresh);
    if (fresh >= 0) close(fresh);
    frozen_ = !status.ok();
    return status;
  }

  Status NewFile(int& descriptor) const {
    descriptor = OpenNameless(folder_);
    return Outcome("make", descriptor < 0 ? errno : Reserve(descriptor, size_));
  }

  Status Outcome(std::string_view action, int error) const {
    if (error == 0) return {};
    return Failed("cannot {} a swap file of {} in {}: {}", action, size_.ToString(),
                  Quoted(folder_), std::generic_category().message(error));
  }

  const std::string folder_;
  const Bytes size_;
  const Access access_;
  std::shared_ptr<std::byte> mapping_;
  std::shared_ptr<PageSweeper> sweeper_;  // Null unless it is lent. The registry's mutex guards it.
  // Changing the rest takes both that mutex and this one, and reading it either.
  std::shared_mutex transfers_;
  int descriptor_ = -1;
  bool frozen_ = false;
};

ScratchFile::ScratchFile(std::unique_ptr<State> state) : state_(std::move(state)) {}
ScratchFile::ScratchFile(ScratchFile&& other) noexcept = default;
ScratchFile::~ScratchFile() = default;

Result<ScratchFile> ScratchFile::Create(const std::string& folder, Bytes size, Access access) {
  GR_TRY(CreateSwapDirectory(folder));
  auto state = std::make_unique<State>(folder, size, access);
  GR_TRY(state->Open());
  return ScratchFile(std::move(state));
}

Bytes ScratchFile::size() const { return state_->size(); }

const std::shared_ptr<std::byte>& ScratchFile::mapping() const { return state_->mapping(); }

Status ScratchFile::Read(std::uint64_t offset, std::span<std::byte> to) const {
  return state_->Transfer("read from", [&](int file) { return ReadAt(file, offset, to); });
}

Status ScratchFile::ReadScattered(std::span<const std::uint64_t> offsets, size_t size,
                                  std::span<std::byte> to) const {
  return state_->Transfer("read from", [&](int file) {
    std::vector<size_t> late;
    for (size_t i = 0; i < offsets.size(); ++i) {
      // A read that may not wait still starts the disk.
      const iovec part{&to[i * size], size};
      if (std::cmp_not_equal(preadv2(file, &part, 1, static_cast<off_t>(offsets[i]), RWF_NOWAIT),
                             size))
        late.push_back(i);
    }
    for (const size_t i : late) {
      if (const int error = ReadAt(file, offsets[i], to.subspan(i * size, size))) return error;
    }
    return 0;
  });
}

Status ScratchFile::Write(std::uint64_t offset, std::span<const std::byte> from) const {
  return state_->Transfer("write to", [&](int file) { return state_->Write(file, offset, from); });
}

Status ScratchFile::TakeOver(std::uint64_t offset, std::span<std::byte> pages) const {
  GR_TRY(Write(offset, pages));
  return state_->Transfer("map", [&](int file) {
    std::byte* address = pages.data();
    return Map(address, pages.size(), MAP_PRIVATE, file, offset);
  });
}

void ScratchFile::Lend(const void* address) { State::Lend(static_cast<const std::byte*>(address)); }

Result<std::string> FolderWithRoom(const std::string& swap_directory, Bytes size) {
  constexpr Bytes kSpareRoom = Bytes::MiB(1024);
  std::string folder = swap_directory;
  if (folder.empty()) {
    // Not /tmp, which is often in memory itself.
    const char* const chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
    folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  }
  // A swap directory exists by now, and a $TMPDIR that does not is not ours to create.
  std::error_code error;
  const Bytes room(std::filesystem::space(folder, error).available);
  if (error) return Failed("cannot use {}: {}", Quoted(folder), error.message());
  if (room < size + kSpareRoom) return Failed("{} has little room left", Quoted(folder));
  return folder;
}

}  // namespace greenroom
