// Usage: fuzz_test PYTHON [FIRST_SEED [SECONDS]]. See "Fuzzing" in docs/development.md.
//
// A trial depends only on its seed. Trials run in a child process, so that one which crashes or
// hangs is reported, with its files, and the others still run.

#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "session/files.h"
#include "tests/fuzz/trials.h"

#ifdef __SANITIZE_ADDRESS__
constexpr int kSlowdown = 5;
#else
constexpr int kSlowdown = 1;
#endif

namespace greenroom::fuzz {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::uint64_t kDefaultTrials = 3000;
constexpr int kMostCpuSeconds = 10 * kSlowdown;  // Of one trial.
constexpr int kMostSeconds = 120;

struct Reader {
  const char* name;
  Status (*trial)(Dice& dice, const fs::path& folder);
};
// The last has half of the seeds.
constexpr std::array<Reader, 5> kReaders = {{{"npy", TryNpy},
                                             {"safetensors", TryCheckpoint},
                                             {"csv", TryPlanTable},
                                             {"trace", TryAllocationTrace},
                                             {"onnx", nullptr}}};

size_t ReaderOf(std::uint64_t seed) { return seed % 2 == 0 ? kReaders.size() - 1 : seed / 2 % 4; }

// In memory that the parent and its children share.
struct Progress {
  std::uint64_t seed = 0;
  std::array<std::uint64_t, kReaders.size()> tried{};
  std::array<std::uint64_t, kReaders.size()> accepted{};
};

struct Campaign {
  CaseGroups cases;
  fs::path folder;
  std::uint64_t end_seed = 0;
  std::optional<Clock::time_point> end_time;

  bool IsOver(std::uint64_t seed) const {
    return seed >= end_seed && (!end_time || Clock::now() >= *end_time);
  }

  void RunTrials(Progress& progress) const {
    const fs::path place = folder / "trial";
    for (; !IsOver(progress.seed); ++progress.seed) {
      fs::remove_all(place);
      fs::create_directories(place);
      const itimerval limit{.it_value = {.tv_sec = kMostCpuSeconds}};
      setitimer(ITIMER_PROF, &limit, nullptr);
      alarm(kMostSeconds);
      Dice dice(progress.seed);
      const size_t reader = ReaderOf(progress.seed);
      ++progress.tried[reader];
      const auto trial = kReaders[reader].trial;
      if ((trial != nullptr ? trial(dice, place) : TryModel(cases, dice, place)).ok())
        ++progress.accepted[reader];
    }
  }
};

int Run(const std::vector<std::string>& arguments) {
  const fs::path environment = fs::canonical(arguments.at(0)).parent_path().parent_path();
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  const char* const outputs = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
  const std::uint64_t first = arguments.size() > 1 ? std::stoull(arguments[1]) : 0;
  Campaign campaign{
      ListCases(environment / "lib/python3.12/site-packages/onnx/backend/test/data/node"),
      outputs != nullptr ? outputs : fs::temp_directory_path() / Format("fuzz-{}", getpid()),
      first + (arguments.size() > 1 ? 1 : kDefaultTrials)};
  if (arguments.size() > 2)
    campaign.end_time = Clock::now() + std::chrono::seconds(std::stoi(arguments[2]));
  SupportedOps();  // Registers ONNX's schemas once, for every child.

  void* const shared =
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return 1;
  Progress& progress = *new (shared) Progress{first};
  int failures = 0;
  while (!campaign.IsOver(progress.seed)) {
    const pid_t child = fork();
    if (child == 0) {
      campaign.RunTrials(progress);
      return 0;  // A sanitizer now looks for leaks.
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) != child) return 1;
    if (status == 0) break;
    const fs::path kept = campaign.folder / Format("seed-{}", progress.seed);
    fs::remove_all(kept);
    fs::rename(campaign.folder / "trial", kept);
    std::cerr << Format(
        "seed {} ({}) ended with {} {}; its files are in {}\n", progress.seed,
        kReaders[ReaderOf(progress.seed)].name, WIFSIGNALED(status) ? "signal" : "status",
        WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status), kept.string());
    ++failures;
    ++progress.seed;
  }
  fs::remove_all(campaign.folder / "trial");

  for (size_t i = 0; i < kReaders.size(); ++i) {
    std::cerr << Format("{}: {} tried, {} accepted\n", kReaders[i].name, progress.tried[i],
                        progress.accepted[i]);
    // A reader that refuses everything has hardly been tested.
    if (progress.tried[i] > 200 && progress.accepted[i] == 0) ++failures;
  }
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace greenroom::fuzz

int main(int argc, char** argv) { return greenroom::fuzz::Run({argv + 1, argv + argc}); }
