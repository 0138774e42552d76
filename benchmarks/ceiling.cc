// Prints, as JSON, how many float32 operations a second the given number of threads reach with
// nothing but independent multiply-adds on the widest vectors.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

namespace {

constexpr int kRounds = 200'000;
constexpr int kSums = 12;  // More than any processor keeps in flight.

// Returns the number of operations. In assembly, so that the compiler can neither drop nor merge.
double MultiplyAdd() {
#define GR_TIME(width)                                                                        \
  asm volatile(                                                                               \
      "vzeroall\n"                                                                            \
      "1:\n"                                                                                  \
      ".irp i,1,2,3,4,5,6,7,8,9,10,11,12\n"                                                   \
      "vfmadd231ps %%" width "0, %%" width "0, %%" width                                      \
      "\\i\n"                                                                                 \
      ".endr\n"                                                                               \
      "dec %0\n"                                                                              \
      "jnz 1b\n"                                                                              \
      "vzeroupper"                                                                            \
      : "+r"(rounds)                                                                          \
      :                                                                                       \
      : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
        "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
  int rounds = kRounds;
  const bool wide = __builtin_cpu_supports("avx512f");
  if (wide) {  // NOLINT(bugprone-branch-clone): it does not compare the assembly.
    GR_TIME("zmm")
  } else {
    GR_TIME("ymm")
  }
#undef GR_TIME
  return 2.0 * kRounds * kSums * (wide ? 16 : 8);
}

// The best of many short turns, since neighbours on a shared machine only ever slow one down.
double BestRate() {
  using Clock = std::chrono::steady_clock;
  double best = 0;
  for (const auto end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    double operations = 0;
    for (int i = 0; i < 20; ++i) operations += MultiplyAdd();
    best = std::max(best, operations / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const auto threads = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (threads < 1 || threads > 4096 || !__builtin_cpu_supports("fma")) {
    std::fputs("usage: ceiling THREADS, on a processor with fused multiply-add\n", stderr);
    return 2;
  }
  std::vector<double> rates(threads);
  std::vector<std::jthread> workers;
  workers.reserve(rates.size());
  for (double& rate : rates) workers.emplace_back([&rate] { rate = BestRate(); });
  workers.clear();
  std::printf("{\"flops\": %.0f}\n", std::accumulate(rates.begin(), rates.end(), 0.0));
}
