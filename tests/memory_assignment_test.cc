// The scheduler's memory stages on made-up tasks, checked by acting their schedules out.

#include <algorithm>
#include <map>
#include <random>

#include "device/registry.h"
#include "memory/plan/live_profile.h"
#include "scheduler/memory/fit.h"
#include "scheduler/memory/verify_memory.h"
#include "scheduler/order/order_tasks.h"
#include "tests/support/expect.h"
#include "tests/support/rigged_device.h"

namespace greenroom::test {
namespace {

constexpr std::uint64_t kCell = 64;

Devices Host(const Engine& engine) {
  return {Ok(engine.registry().Lease(engine.registry().NewGraphId(), {"cpu"}))};
}

// Builds tasks that have one output each.
struct Tasks {
  BufferId Given(std::uint64_t cells, bool donated) {
    return graph.buffers.Add({.kind = Buffer::Kind::kInput,
                              .name = "input",
                              .device = kPrimaryDevice,
                              .size = Bytes(cells * kCell),
                              .donated = donated});
  }

  BufferId Add(const std::vector<BufferId>& inputs, std::uint64_t cells) {
    const std::string name = "t" + std::to_string(graph.tasks.size());
    const BufferId output =
        graph.buffers.Add({.name = name, .device = kPrimaryDevice, .size = Bytes(cells * kCell)});
    Task task{.info = {name}, .device = kPrimaryDevice, .outputs = {{output}}, .nanoseconds = 1e6};
    for (const BufferId input : inputs) {
      task.inputs.push_back({input});
      task.predecessors.insert(task.predecessors.end(), writers[input].begin(),
                               writers[input].end());
    }
    task.SortPredecessors();
    writers[output] = {graph.tasks.Add(std::move(task))};
    return output;
  }

  TaskGraph graph;
  std::map<BufferId, std::vector<TaskId>> writers;
};

TaskGraph RandomTasks(std::mt19937& random) {
  Tasks tasks;
  TaskGraph& graph = tasks.graph;
  std::vector<BufferId> values = {tasks.Given(2, /*donated=*/true), tasks.Given(2, false)};
  const auto pick = [&] {
    return values[random() % 2 == 0 ? values.size() - 1 : random() % values.size()];
  };
  for (int i = 0; i < 60; ++i) {
    const std::vector inputs = {pick(), pick()};
    const auto loose = [&](BufferId id) {
      return graph.buffers[id].kind == Buffer::Kind::kTransient && !graph.buffers[id].group.valid();
    };
    if (random() % 6 == 0 && inputs[0] != inputs[1] && std::ranges::all_of(inputs, loose)) {
      values.push_back(graph.Group("group", inputs, Bytes(kCell)));
      for (const BufferId part : inputs) {
        for (const TaskId writer : tasks.writers[part])
          tasks.writers[values.back()].push_back(writer);
      }
      continue;
    }
    const bool in_place = random() % 2 == 0;
    const size_t reads = in_place || random() % 2 == 0 ? 2 : 1;
    values.push_back(
        tasks.Add({inputs.begin(), inputs.begin() + static_cast<int>(reads)},
                  in_place ? graph.buffers[inputs[0]].size.count() / kCell : 1 + random() % 5));
    if (in_place) graph.tasks.back().reuses = {{0, 0}};
    if (random() % 10 == 0) graph.buffers[values.back()].kind = Buffer::Kind::kOutput;
  }
  return std::move(tasks.graph);
}

// Memory as cells that say whose bytes they hold. A launch is two moments, between which launches
// on other streams may happen; a buffer is poisoned once its last reader is over.
class Rehearsal {
 public:
  Rehearsal(const TaskGraph& graph, const Fitted& fitted) : graph_(graph), fitted_(fitted) {
    for (const Task& task : graph.tasks)
      task.ForEachBuffer(
          [&](BufferId id) { ForEachLeaf(id, [&](BufferId leaf) { ++uses_left_[leaf]; }); });
    for (const BufferId id : graph.buffers.ids()) {
      if (graph.buffers[id].kind == Buffer::Kind::kInput) Write(id);
    }
  }

  bool Survives(std::mt19937& random) {
    const auto& segments = fitted_.schedule.segments;
    IdVector<SegmentId, size_t> moment;
    for (const Segment& segment : segments) moment.Add(2 * segment.begin);
    const auto over = [&](SegmentId id) { return moment[id] == 2 * segments[id].end; };
    while (true) {
      std::vector<SegmentId> able;
      for (const SegmentId id : segments.ids()) {
        if (!over(id) && std::ranges::all_of(segments[id].predecessors, over)) able.push_back(id);
      }
      if (able.empty()) break;
      const SegmentId id = able[random() % able.size()];
      for (size_t burst = 1 + random() % 12; burst > 0 && !over(id); --burst, ++moment[id]) {
        const Task& task = graph_.tasks[fitted_.schedule.launches[moment[id] / 2]];
        if (!(moment[id] % 2 == 0 ? Begin(task) : End(task))) return false;
      }
    }
    return std::ranges::all_of(graph_.buffers.ids(),
                               [&](BufferId id) { return !Lasts(id) || Holds(id); });
  }

 private:
  using Cell = std::pair<SlotId, std::int64_t>;

  bool Lasts(BufferId id) const {
    return graph_.buffers[id].kind != Buffer::Kind::kTransient && !graph_.buffers[id].donated;
  }
  void ForEachLeaf(BufferId id, const std::function<void(BufferId)>& visit) const {
    if (graph_.buffers[id].height == 0) return visit(id);
    for (const BufferId part : graph_.buffers.ids()) {
      if (graph_.buffers[part].group == id) ForEachLeaf(part, visit);
    }
  }
  std::vector<Cell> CellsOf(BufferId id) const {
    const auto [slot, offset] = fitted_.plan.addresses[id];
    std::vector<Cell> cells;
    for (std::uint64_t at = 0; at < graph_.buffers[id].size.count(); at += kCell)
      cells.emplace_back(slot, offset + at);
    return cells;
  }
  void Write(BufferId id) {
    for (const Cell& cell : CellsOf(id)) memory_[cell] = id;
  }
  bool Holds(BufferId id) {
    bool holds = true;
    ForEachLeaf(id, [&](BufferId leaf) {
      for (const Cell& cell : CellsOf(leaf)) holds &= memory_[cell] == leaf;
    });
    return holds;
  }
  bool Begin(const Task& task) {
    const auto intact = [&](const Operand& input) { return Holds(input.buffer); };
    if (!std::ranges::all_of(task.inputs, intact)) return false;
    Write(task.outputs[0].buffer);
    return true;
  }
  bool End(const Task& task) {
    const BufferId output = task.outputs[0].buffer;
    for (const Operand& input : task.inputs) {
      const bool overwritten = !task.reuses.empty() && input.buffer == task.inputs[0].buffer &&
                               CellsOf(input.buffer) == CellsOf(output);
      if (!overwritten && !Holds(input.buffer)) return false;
    }
    if (!Holds(output)) return false;
    task.ForEachBuffer([&](BufferId id) {
      ForEachLeaf(id, [&](BufferId leaf) {
        if (--uses_left_[leaf] > 0 || Lasts(leaf)) return;
        std::erase_if(memory_, [&](const auto& cell) { return cell.second == leaf; });
      });
    });
    return true;
  }

  const TaskGraph& graph_;
  const Fitted& fitted_;
  std::map<Cell, BufferId> memory_;
  std::map<BufferId, int> uses_left_;
};

TEST_CASE("plans of random tasks survive any interleaving of their streams") {
  const Engine engine = Ok(Engine::Create({.threads = 1}));
  const Devices devices = Host(engine);
  size_t parallel = 0;
  size_t in_place = 0;
  int harmful = 0;
  for (unsigned seed = 0; seed < 80; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    TaskGraph graph = RandomTasks(random);
    const auto [before, after] = OrderTasks(graph);
    CHECK(after <= before + Bytes(before.count() / 256));
    Fitted fitted =
        Ok(FitTasks(graph, devices, {.plan_seconds = 0}, {1 + static_cast<int>(seed % 4)}));
    Ok(VerifyMemory(graph, devices, fitted.schedule, fitted.plan));
    for (int i = 0; i < 4; ++i) REQUIRE(Rehearsal(graph, fitted).Survives(random));
    parallel += static_cast<size_t>(fitted.schedule.streams.size() > 1);
    in_place += std::ranges::count_if(fitted.plan.sharing.overwrites, &BufferId::valid);
    CHECK(fitted.plan.devices.front().scratch_bound <= fitted.plan.devices.front().scratch);

    // Whatever corruption does harm, the verifier rejects.
    for (int i = 0; i < 8; ++i) {
      const BufferId moved(random() % graph.buffers.size());
      const Address address =
          std::exchange(fitted.plan.addresses[moved],
                        fitted.plan.addresses[BufferId(random() % graph.buffers.size())]);
      if (!Rehearsal(graph, fitted).Survives(random)) {
        ++harmful;
        REQUIRE_FALSE(VerifyMemory(graph, devices, fitted.schedule, fitted.plan).ok());
      }
      fitted.plan.addresses[moved] = address;
    }
  }
  CHECK(parallel > 30);
  CHECK(in_place > 200);
  CHECK(harmful > 200);
}

TEST_CASE(
    "the verifier rejects a missing offset, a false claim to work in place and a lost arrow") {
  const Engine engine = Ok(Engine::Create({.threads = 1}));
  const Devices devices = Host(engine);
  Tasks tasks;
  const BufferId x = tasks.Given(1, /*donated=*/false);
  const BufferId left = tasks.Add({tasks.Add({x}, 1)}, 1);
  const BufferId right = tasks.Add({tasks.Add({x}, 1)}, 1);
  const BufferId both = tasks.Add({left, right}, 1);
  const Fitted good = Ok(FitTasks(tasks.graph, devices, {}, {2}));
  REQUIRE(good.schedule.streams.size() == 2);
  const auto rejects = [&](std::string_view cause, const auto& corrupt) {
    Fitted bad = good;
    corrupt(bad);
    Fails(VerifyMemory(tasks.graph, devices, bad.schedule, bad.plan), StatusCode::kFailed, {cause});
  };
  rejects("outside", [&](Fitted& bad) { bad.plan.addresses[left] = {}; });
  rejects("misaligned", [&](Fitted& bad) { bad.plan.addresses[left].offset += 4; });
  rejects("overlaps \"input\"",
          [&](Fitted& bad) { bad.plan.addresses[both] = bad.plan.addresses[x]; });
  rejects("overlaps", [&](Fitted& bad) {
    bad.plan.addresses[both] = bad.plan.addresses[left];
    bad.plan.sharing.overwrites[both] = left;
  });
  rejects("before it is written",
          [&](Fitted& bad) { bad.schedule.segments.back().predecessors.resize(1); });
}

TEST_CASE("branches that were written breadth first are run one after the other") {
  Tasks tasks;
  const BufferId x = tasks.Given(1, /*donated=*/false);
  std::vector<BufferId> ends(8);
  for (BufferId& end : ends) end = tasks.Add({x}, 100);
  for (BufferId& end : ends) end = tasks.Add({end}, 200);
  for (BufferId& end : ends) end = tasks.Add({end}, 10);
  tasks.Add(ends, 1);
  const auto [before, after] = OrderTasks(tasks.graph);
  CHECK(before == Bytes(1700 * kCell));
  CHECK(after == Bytes(370 * kCell));
}

TEST_CASE("a live profile agrees with an array") {
  std::mt19937 random(1);
  for (const size_t times : {1, 2, 7, 64, 100}) {
    LiveProfile profile(times);
    std::vector<LiveRange> buffers;
    std::vector<std::int64_t> live(times);
    for (int i = 0; i < 200; ++i) {
      const auto range = [&] {
        return std::minmax<size_t>({random() % times, 1 + random() % times});
      };
      const auto [lower, upper] = range();
      const auto bytes = static_cast<std::int64_t>(random() % 100);
      profile.Add(lower, upper, 2 * bytes);
      profile.Add(lower, upper, -bytes);
      buffers.push_back({lower, upper, Bytes(bytes)});
      for (size_t time = lower; time < upper; ++time) live[time] += bytes;
      const auto [from, to] = range();
      std::int64_t peak = 0;
      for (size_t time = from; time < to; ++time) peak = std::max(peak, live[time]);
      REQUIRE(profile.Peak(from, to) == peak);
      REQUIRE(profile.Peak() == std::ranges::max(live));
    }
    CHECK(LiveBytes(buffers, times) == std::vector<Bytes>(live.begin(), live.end()));
    CHECK(PeakLiveBytes(buffers, times) == Bytes(profile.Peak()));
  }
  const Bytes half(std::uint64_t{1} << 63);
  const std::vector<LiveRange> huge = {{0, 2, half}, {1, 3, half}};
  CHECK(PeakLiveBytes(huge, 3) == Bytes::Unlimited());
}

}  // namespace
}  // namespace greenroom::test
