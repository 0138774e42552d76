#include <algorithm>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/bytes.h"
#include "base/cgroup.h"
#include "base/cpus.h"
#include "base/disk_cache.h"
#include "base/file.h"
#include "base/text.h"
#include "base/worker_pool.h"
#include "tests/support/expect.h"

namespace greenroom::test {
namespace {

namespace fs = std::filesystem;

fs::path NewFolder(const std::string& name) {
  const char* const scratch = std::getenv("TEST_TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  const fs::path folder =
      (scratch != nullptr ? fs::path(scratch) : fs::temp_directory_path()) / name;
  fs::remove_all(folder);
  fs::create_directories(folder);
  return folder;
}

void Put(const fs::path& path, const std::string& text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << text;
}

TEST_CASE("an empty optional is a value") {
  const Result<std::optional<int>> result = std::nullopt;
  REQUIRE(result.ok());
  CHECK_FALSE(result->has_value());
}

TEST_CASE("sizes are read as people write them") {
  CHECK(Ok(Bytes::Parse("4096")) == Bytes(4096));
  CHECK(Ok(Bytes::Parse("512MiB")) == Bytes::MiB(512));
  CHECK(Ok(Bytes::Parse("1.5 gib")) == Bytes::MiB(1536));
  CHECK(Ok(Bytes::Parse("2GB")) == Bytes(2'000'000'000));
  CHECK(Ok(Bytes::Parse("64k")) == Bytes::KiB(64));
  for (const char* text : {"", "MiB", "-1", "1,5GiB", "12 parsecs", "nan", "1e30"}) {
    Fails(Bytes::Parse(text), StatusCode::kInvalidArgument, {text});
  }
}

TEST_CASE("a size that is copied from a message is never too small") {
  for (std::uint64_t count = 1; count < std::uint64_t{1} << 45; count = count * 3 + 1) {
    const Bytes copied = Ok(Bytes::Parse(Bytes(count).ToString()));
    CHECK(copied >= Bytes(count));
    CHECK(copied.count() <= count + count / 10);
  }
}

TEST_CASE("names stay text") {
  CHECK(Printable("größe 名前") == "größe 名前");
  CHECK(Printable("a\x1b[2J\n\xff\xc2\x9b\xed\xa0\x80") ==
        R"(a\x1b[2J\x0a\xff\xc2\x9b\xed\xa0\x80)");
  CHECK(DoubleQuoted("a\"b\\\n") == R"("a\"b\\\\x0a")");
}

TEST_CASE("the CPU limit is the tightest quota of a cgroup and its ancestors") {
  const fs::path root = NewFolder("cgroup");
  Put(root / "v2", "0::/pod/job\n");
  Put(root / "pod/job/cpu.max", "max 100000\n");
  CHECK_FALSE(Cgroups{root / "v2", root}.CpuLimit().has_value());
  Put(root / "pod/cpu.max", "250000 100000\n");
  CHECK(Cgroups{root / "v2", root}.CpuLimit() == 3);

  // A container sees its own cgroup at the mount, whatever the membership file calls it.
  Put(root / "v1", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
  Put(root / "cpu/cpu.cfs_period_us", "100000\n");
  Put(root / "cpu/cpu.cfs_quota_us", "-1\n");
  CHECK_FALSE(Cgroups{root / "v1", root}.CpuLimit().has_value());
  Put(root / "cpu/cpu.cfs_quota_us", "50000\n");
  CHECK(Cgroups{root / "v1", root}.CpuLimit() == 1);
}

TEST_CASE("the memory that is left is the least of any cgroup's, with cached files as free") {
  const fs::path root = NewFolder("memory");
  Put(root / "v2", "0::/pod/job\n");
  Put(root / "pod/job/memory.max", "max\n");
  CHECK_FALSE(Cgroups{root / "v2", root}.AvailableMemory().has_value());
  Put(root / "pod/memory.max", "1000\n");
  Put(root / "pod/memory.current", "700\n");
  Put(root / "pod/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n");
  CHECK(Cgroups{root / "v2", root}.AvailableMemory() == Bytes(600));
  Put(root / "pod/job/memory.max", "100\n");
  Put(root / "pod/job/memory.current", "101\n");
  CHECK(Cgroups{root / "v2", root}.AvailableMemory() == Bytes());

  Put(root / "v1", "3:memory:/docker/abc\n");
  Put(root / "memory/memory.limit_in_bytes", "9223372036854771712\n");
  CHECK_FALSE(Cgroups{root / "v1", root}.AvailableMemory().has_value());
  Put(root / "memory/memory.limit_in_bytes", "500\n");
  Put(root / "memory/memory.usage_in_bytes", "300\n");
  Put(root / "memory/memory.stat", "inactive_file 7\ntotal_inactive_file 50\n");
  CHECK(Cgroups{root / "v1", root}.AvailableMemory() == Bytes(250));
}

TEST_CASE("the thread count follows the affinity mask") {
  int count = 0;
  std::jthread([&] {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    if (sched_setaffinity(0, sizeof(mask), &mask) == 0) count = AvailableCpuCount();
  }).join();
  CHECK(count == 1);
}

TEST_CASE("writing replaces a file whole, through a link, and leaves nothing else") {
  const fs::path folder = NewFolder("write");
  Put(folder / "real", "old");
  fs::create_symlink("real", folder / "link");
  Ok(WriteFile(folder / "link", "newer"));
  CHECK(fs::is_symlink(folder / "link"));
  CHECK(fs::file_size(folder / "real") == 5);
  Fails(WriteFile(folder / "missing/file", "x"), StatusCode::kFailed, {"missing/file"});
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 2);
}

TEST_CASE("parallel loops run each task once, from many threads and nested") {
  WorkerPool pool(4);
  std::vector<std::atomic<int>> counts(35);
  {
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 6; ++caller) {
      callers.emplace_back([&] {
        for (int round = 0; round < 100; ++round) {
          pool.ParallelFor(
              7, [&](int i) { pool.ParallelFor(5, [&](int j) { ++counts[i * 5 + j]; }); });
        }
      });
    }
  }
  CHECK(std::count(counts.begin(), counts.end(), 600) == 35);
}

TEST_CASE("in a cache on disk, the entries that were used longest ago make room") {
  namespace fs = std::filesystem;
  const DiskCache cache{fs::temp_directory_path() / "cache", Bytes(2500)};
  fs::remove_all(cache.folder);
  const auto value = [](const char* key) { return std::string(900, *key); };
  for (const char* const key : {"a", "b"}) cache.Write(key, value(key));
  for (const auto& entry : fs::directory_iterator(cache.folder))
    fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::hours(1));
  std::ofstream(cache.folder + "/notes.txt") << std::string(9000, 'x');
  CHECK(cache.Read("a") == value("a"));
  cache.Write("c", value("c"));
  CHECK(cache.Read("a") == value("a"));
  CHECK_FALSE(cache.Read("b").has_value());
  CHECK(cache.Read("c") == value("c"));
  CHECK(fs::exists(cache.folder + "/notes.txt"));
}

}  // namespace
}  // namespace greenroom::test
