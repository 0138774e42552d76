#include "examples/graph_runner/ranks.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/cpus.h"
#include "base/errors.h"
#include "device/collective/host_exchange.h"
#include "device/cuda/cuda_backend.h"
#include "examples/graph_runner/commands.h"
#include "graph/ir/digest.h"

namespace greenroom::runner {
namespace {

// What Open MPI's launcher says of the ranks on this machine.
int LauncherNumber(const char* name, int otherwise) {
  const char* const found = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  const std::string_view text = found != nullptr ? found : "";
  int number = otherwise;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return std::max(number, otherwise);
}

Status ShareTheMachine(Options& options) {
  if (options.engine.threads == 0) {
    const int cpus = static_cast<int>(std::thread::hardware_concurrency());
    options.engine.threads =
        std::clamp(cpus / LauncherNumber("OMPI_COMM_WORLD_LOCAL_SIZE", 1), 1, AvailableCpuCount());
  }
  CompileOptions& compile = options.compile;
  GR_ASSIGN(DeviceName device, DeviceName::Parse(compile.device));
  if (device.backend != kCudaBackend) return {};
  if (compile.device == kCudaBackend) {
    device.id =
        LauncherNumber("OMPI_COMM_WORLD_LOCAL_RANK", 0) % std::max(CudaBackend().device_count(), 1);
    compile.device = device.ToString();
  }
  const Result<std::shared_ptr<Communicator>> nccl = ConnectNccl(compile.communicator);
  if (nccl.status().code() == StatusCode::kUnavailable) {
    Remark(Format("gradients travel through host memory: {}", nccl.status().message()));
    return {};
  }
  GR_ASSIGN(compile.communicator, nccl);
  return {};
}

// Of the ranks that were given the same path, the first writes it. The others number their traces.
Status ShareTheFiles(Options& options) {
  const std::string* const paths[] = {&options.checkpoint_file, &options.output_folder,
                                      &options.trace_file, &options.allocation_trace_file};
  std::vector<std::int64_t> own;
  for (const std::string* const path : paths)
    own.push_back(static_cast<std::int64_t>(Digest().Add(*path).value()));
  GR_ASSIGN(const auto all, GatherNumbers(*options.compile.communicator, "naming files", own));
  const auto is_taken = [&](size_t path) {
    return std::any_of(all.begin(), all.begin() + options.rank(),
                       [&](const auto& other) { return other[path] == own[path]; });
  };
  const auto number = [&](std::string& file) {
    std::filesystem::path path = file;
    if (!file.empty())
      file = path.replace_extension(Format("rank{}{}", options.rank(), path.extension().string()));
  };
  options.owns_checkpoint = !is_taken(0);
  if (is_taken(1)) options.output_folder.clear();
  if (is_taken(2)) number(options.trace_file);
  if (is_taken(3)) number(options.allocation_trace_file);
  return {};
}

class PlannedRanks final : public Communicator {
 public:
  using Communicator::Communicator;
  Status Start(const Collective& /*collective*/) override {
    return Unsupported("these ranks are only planned");
  }
  Result<bool> Wait(Seconds /*patience*/) override { return true; }
};

}  // namespace

Options WithPlannedRanks(Options options) {
  if (options.planned_ranks == 0) return options;
  const std::string& device = options.compile.device;
  options.compile.data_parallel = true;
  options.compile.communicator = std::make_shared<PlannedRanks>(Communicator::Membership{
      .ranks = options.planned_ranks, .backend = device.substr(0, device.find(':'))});
  return options;
}

Status RunAmongRanks(Options options) {
  GR_ASSIGN(options.compile.communicator,
            ConnectMpi({.timeout = Communicator::Seconds(options.collective_timeout_seconds)}));
  if (options.ranks() == 1) Remark("there is one rank; Open MPI's `mpirun -n N` starts more");
  Status status = ShareTheFiles(options);
  if (status.ok()) status = ShareTheMachine(options);
  if (status.ok())
    status = options.command == "train" ? TrainCommand(options) : RunCommand(options);
  // Or this rank would wait for the others before it could say what went wrong.
  if (!status.ok()) options.compile.communicator->Break(status);
  return status.In(Format("rank {}", options.rank()));
}

Result<std::vector<std::vector<std::int64_t>>> GatherNumbers(
    Communicator& ranks, std::string_view name, const std::vector<std::int64_t>& numbers) {
  GR_ASSIGN(const Tensor own, Tensor::From<std::int64_t>({std::ssize(numbers)}, numbers));
  GR_TRY(Agree(ranks, name,
               {.exchanges = Digest().Add(name).value(), .bytes = own.type().bytes().count()}));
  GR_ASSIGN(const Tensor gathered, GatherFromAll(ranks, name, own));
  std::vector<std::vector<std::int64_t>> rows(ranks.ranks());
  for (const auto* next = gathered.data<const std::int64_t>(); auto& row : rows) {
    row.assign(next, next + numbers.size());
    next += numbers.size();
  }
  return rows;
}

}  // namespace greenroom::runner
