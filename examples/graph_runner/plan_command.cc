#include <algorithm>
#include <chrono>
#include <limits>

#include "base/cpus.h"
#include "base/errors.h"
#include "base/file.h"
#include "examples/graph_runner/json_output.h"
#include "examples/graph_runner/output_paths.h"
#include "examples/graph_runner/plan/buffer_table.h"
#include "examples/graph_runner/plan/page.h"
#include "examples/graph_runner/plan/timeline.h"
#include "examples/graph_runner/prepare.h"
#include "memory/plan/planner.h"
#include "scheduler/report/report.h"

namespace greenroom::runner {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Planned {
  std::vector<PlanPicture> arenas;  // The first is the one that the flags are about.
  std::vector<std::string> lines;   // Its buffers, as in BufferTable.
};

SearchLimits LimitsFor(const Options& options, Bytes lower_bound, Clock::time_point start) {
  // With a capacity the answer is yes or no, so it is worth a longer wait.
  const Seconds allowed(options.time_limit_seconds.value_or(options.capacity ? 30 : 10));
  const Seconds left = allowed - (Clock::now() - start);
  if (left <= Seconds::zero() || options.capacity.value_or(lower_bound) < lower_bound)
    return {.work = 0};
  return {.capacity = options.capacity.value_or(Bytes()),
          .work = std::numeric_limits<std::uint64_t>::max(),
          .time = left,
          .threads = options.engine.threads > 0 ? options.engine.threads : AvailableCpuCount()};
}

Result<Planned> PlanTable(const Options& options, Clock::time_point start) {
  GR_ASSIGN(BufferTable table, ReadBufferTable(options.model));
  const Timeline timeline(table.buffers);
  PlanPicture plan{.title = std::filesystem::path(options.model).filename().string(),
                   .arena = Bytes::Unlimited(),
                   .lower_bound = timeline.live()[timeline.peak()],
                   .buffers = std::move(table.buffers)};
  if (table.first_time < 0)
    plan.facts.emplace_back("times count from", std::to_string(table.first_time));
  if (table.alignment > Bytes(1)) plan.facts.emplace_back("alignment", Exactly(table.alignment));

  // The others can lie anywhere, and keep offset 0.
  std::vector<PlanPicture::Buffer*> placed;
  std::vector<LiveRange> ranges;
  for (PlanPicture::Buffer& buffer : plan.buffers) {
    if (buffer.lower == buffer.upper || buffer.size.empty()) continue;
    placed.push_back(&buffer);
    ranges.push_back({buffer.lower, buffer.upper, buffer.size});
  }
  Placement placement{.arena = Bytes::Unlimited()};
  if (plan.lower_bound != Bytes::Unlimited())
    placement = PlanOffsets(ranges, table.alignment, LimitsFor(options, plan.lower_bound, start));
  if (placement.arena == Bytes::Unlimited())
    return InvalidArgument("{}: the sizes overflow 64 bits when added", Quoted(options.model));
  plan.arena = Bytes();
  for (size_t i = 0; i < placed.size(); ++i) {
    placed[i]->offset = placement.offsets[i];
    plan.arena = std::max(plan.arena, placed[i]->offset + placed[i]->size);
  }
  GR_TRY(Verify(plan, timeline, table.alignment).In("the plan failed verification"));
  Planned planned{.lines = std::move(table.lines)};
  planned.arenas.push_back(std::move(plan));
  return planned;
}

Result<Planned> PlanModel(Options options) {
  options.compile.plan_seconds = options.time_limit_seconds;
  GR_ASSIGN(const Engine engine, Engine::Create(options.engine));
  GR_ASSIGN(const Prepared prepared, Prepare(engine, options));
  GR_ASSIGN(std::vector<PlanPicture> arenas, ArenasOf(prepared.session, options));
  std::vector<std::string> lines = LinesOf(arenas.front().buffers);
  return Planned{std::move(arenas), std::move(lines)};
}

Status CheckCapacity(const PlanPicture& plan, Bytes capacity) {
  if (plan.arena <= capacity) return {};
  if (plan.lower_bound <= capacity) {
    return OutOfMemory(
        "the best plan found takes {}, which does not fit the capacity of {}. The lower bound is "
        "{}, so a longer --time-limit may find one that does",
        Exactly(plan.arena), Exactly(capacity), Exactly(plan.lower_bound));
  }
  const Timeline timeline(plan.buffers);
  const size_t peak = timeline.times()[timeline.peak()];
  std::vector<std::pair<Bytes, std::string>> holders;
  for (const PlanPicture::Buffer& buffer : plan.buffers) {
    if (buffer.lower <= peak && peak < buffer.upper)
      holders.emplace_back(buffer.size, Quoted(buffer.name));
  }
  return OutOfMemory("no plan can fit the capacity of {}: {} is live at once. Largest holders: {}",
                     Exactly(capacity), Exactly(plan.lower_bound), ListLargest(std::move(holders)));
}

nlohmann::json Figures(const PlanPicture& plan) {
  return {{"name", plan.title},
          {"buffers", plan.buffers.size()},
          {"arena_bytes", plan.arena.count()},
          {"lower_bound_bytes", plan.lower_bound.count()},
          {"ratio", RatioToBound(plan)},
          {"gap", RatioToBound(plan) - 1}};
}

void Report(const Options& options, const std::vector<PlanPicture>& arenas, Seconds taken,
            bool fits) {
  if (options.json) {
    nlohmann::json json = Figures(arenas.front());
    json["seconds"] = taken.count();
    json["fits"] = fits;
    if (options.capacity) json["capacity_bytes"] = options.capacity->count();
    for (size_t i = 1; i < arenas.size(); ++i) json["other_arenas"].push_back(Figures(arenas[i]));
    return PrintJson(json);
  }
  for (const PlanPicture& plan : arenas) {
    Print(Printable(plan.title) + "\n");
    const auto rows = Summarize(plan);
    size_t width = 0;
    for (const auto& [name, value] : rows) width = std::max(width, name.size());
    for (const auto& [name, value] : rows)
      Print(Format("  {:<{}}  {}\n", Printable(name), width, Printable(value)));
  }
  Print(Format("planned and verified in {:.2f} s\n", taken.count()));
}

}  // namespace

// A model starts with the tag of its IR version, which is a backspace and starts no text.
Result<bool> IsModelFile(const std::string& path) {
  GR_ASSIGN(const InputFile file, InputFile::Open(path));
  std::byte first{};
  if (file.size() > 0) GR_TRY(file.Read(0, {&first, 1}));
  return path.ends_with(".onnx") || first == std::byte{8};
}

Result<std::vector<PlanPicture>> ArenasOf(const Session& session, const Options& options) {
  if (options.compile.granularity == Granularity::kKernel)
    return InvalidArgument("--granularity kernel takes each tensor from the pool, and has no plan");
  if (session.is_dynamic()) Remark("the model runs in stages, and this is the plan of the first");
  std::vector<PlanPicture> arenas = session.report().arenas;
  if (arenas.empty()) arenas.push_back({.title = options.compile.device});
  const std::string file = std::filesystem::path(options.model).filename().string();
  for (PlanPicture& arena : arenas) arena.title = Format("{}, {}", file, arena.title);
  return arenas;
}

Status PlanCommand(const Options& options) {
  const Clock::time_point start = Clock::now();
  GR_TRY(CheckWritable(options.plan_file));
  GR_TRY(CheckWritable(options.html_file));
  GR_ASSIGN(const bool is_model, IsModelFile(options.model));
  GR_ASSIGN(Planned planned, is_model ? PlanModel(options) : PlanTable(options, start));
  const Seconds taken = Clock::now() - start;
  PlanPicture& plan = planned.arenas.front();
  Status fits = CheckCapacity(plan, options.capacity.value_or(Bytes::Unlimited()));
  if (options.capacity) {
    plan.facts.emplace_back("capacity", Format("{}: {}", Exactly(*options.capacity),
                                               fits.ok() ? "fits" : "does not fit"));
  }
  // A plan that is too large is still valid, and its picture is the one most wanted.
  if (!options.plan_file.empty())
    GR_TRY(WriteFile(options.plan_file, WithOffsets(planned.lines, plan.buffers)));
  if (!options.html_file.empty()) GR_TRY(WriteFile(options.html_file, PlanPage(planned.arenas)));
  Report(options, planned.arenas, taken, fits.ok());
  return fits;
}

}  // namespace greenroom::runner
