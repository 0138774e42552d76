// Prints, as JSON, how many bytes a second the given number of threads read from memory together.

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

constexpr size_t kSize = size_t{1} << 30;  // Far more than the caches hold.
constexpr size_t kLine = 64;

// One byte of each line, from several places at once, which lie in different sets of the caches.
void Read(const char* memory, size_t size, size_t streams) {
  constexpr size_t kAhead = 32 * kLine;
  const size_t length = size / streams - 5 * kLine;
  for (size_t at = 0; at < length; at += kLine) {
    for (size_t stream = 0; stream < streams; ++stream) {
      const char* const line = memory + stream * length + at;
      __builtin_prefetch(line + kAhead);
      static_cast<void>(*static_cast<const volatile char*>(line));
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  const size_t threads = argc == 2 ? std::strtoul(argv[1], nullptr, 10) : 0;
  void* const memory =
      mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (threads < 1 || threads > 4096 || memory == MAP_FAILED) {
    std::fputs("usage: bandwidth THREADS, with 1 GiB free\n", stderr);
    return 2;
  }
  madvise(memory, kSize, MADV_HUGEPAGE);
  std::memset(memory, 1, kSize);
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> best = std::chrono::hours(1);
  // The best turn, since neighbours on a shared machine only ever slow one down.
  for (size_t turn = 0; turn < 32; ++turn) {
    const Clock::time_point start = Clock::now();
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (size_t i = 0; i < threads; ++i) {
      workers.emplace_back(Read, static_cast<char*>(memory) + kSize / threads * i, kSize / threads,
                           size_t{1} << turn % 4);
    }
    workers.clear();
    best = std::min<std::chrono::duration<double>>(best, Clock::now() - start);
  }
  std::printf("{\"bytes\": %.0f}\n", kSize / best.count());
}
