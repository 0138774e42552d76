#include "scheduler/graph_scheduler.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "graph/kernel_ops.h"
#include "graph/passes/passes.h"
#include "graph/passes/specialize.h"
#include "scheduler/assign_streams.h"
#include "scheduler/build_kernels.h"
#include "scheduler/evaluator.h"
#include "scheduler/link.h"
#include "scheduler/plan_memory.h"
#include "scheduler/segments.h"

namespace greenroom {

Result<std::unique_ptr<Executor>> GraphScheduler::Compile(const Model& model) {
  GR_ASSIGN(Graph graph, Optimize(model));
  GR_TRY(SelectKernels(graph));
  GR_TRY(OptimizeForDevice(graph));
  GR_ASSIGN(std::unique_ptr<Program> program, Lower(std::move(graph)));
  return LinkActors(std::move(program));
}

Result<Graph> GraphScheduler::Optimize(const Model& model) {
  GR_ASSIGN(Evaluator evaluator, MakeEvaluator(devices_.back()->device()));
  GR_ASSIGN(
      Graph graph,
      Specialize(model.graph(), {options_.dims, options_.input_shapes, options_.constant_inputs},
                 std::move(evaluator)));
  const auto views = static_cast<size_t>(std::ranges::count_if(graph.nodes, IsView));
  Note("infer shapes and fold",
       Format("{} nodes became {} kernel ops and {} views", model.graph().nodes.size(),
              graph.nodes.size() - views, views));
  Note("dead code", Format("{} removed", RemoveDeadCode(graph)));
  Note("common subexpressions", Format("{} merged", MergeCommonSubexpressions(graph)));
  return graph;
}

Status GraphScheduler::SelectKernels(Graph& graph) {
  const size_t widened = WidenUnsupportedTypes(graph, [&](const Graph& in, const Node& node) {
    return DeviceFor(devices_, in, node).valid();
  });
  GR_TRY(CheckKernelsExist(devices_, graph));
  Note("select kernels", Format("{} run in a wider type", widened));
  return {};
}

Status GraphScheduler::OptimizeForDevice(Graph& graph) {
  if (options_.fusion) {
    const Device& device = devices_.front()->device();
    const auto supports = [&](const Graph& in, const Node& node) {
      return device.Supports(in, node);
    };
    GR_ASSIGN(const size_t folded, FoldChannelScales(graph));
    Note("fold channel scales", Format("{} folded into weights", folded));
    Note("fuse epilogues", Format("{} fused into products", FuseEpilogues(graph, supports)));
    Note("fuse elementwise", Format("{} fused into chains", FuseElementwise(graph, supports)));
  }
  Note("order updates", Format("{} variables copied for late readers", SnapshotVariables(graph)));
  return {};
}

Result<std::unique_ptr<Program>> GraphScheduler::Lower(Graph graph) {
  const auto computing = graph.nodes.size() - std::ranges::count_if(graph.nodes, IsView);
  GR_ASSIGN(TaskGraph tasks, BuildKernels(devices_, graph));
  graph = {};
  std::set<std::string> fallbacks;
  for (const Task& task : tasks.tasks) {
    if (task.device != kPrimaryDevice && task.info.op != kernel_op::kCopy)
      fallbacks.insert(task.info.op);
  }
  report_.host_fallbacks.assign(fallbacks.begin(), fallbacks.end());
  Note("build kernels", Format("{} kernels, of which {} change a layout or a device",
                               tasks.tasks.size(), tasks.tasks.size() - computing));

  const int offered = devices_.front()->device().info().compute_streams;
  const StreamAssignment streams =
      AssignStreams(tasks, offered > 0 ? offered : runtime_.workers()->threads());
  Schedule schedule = CutSegments(tasks, streams, options_.granularity);
  Note("assign streams",
       Format("{} segments on {} streams", schedule.segments.size(), schedule.streams.size()));

  GR_ASSIGN(const MemoryPlan plan, PlanMemory(tasks, devices_, options_.granularity, schedule));
  GR_TRY(CheckBudgets(tasks, devices_, plan));
  report_.memory = plan.devices;
  const DeviceMemory& memory = plan.devices[kPrimaryDevice];
  Note("plan memory", Format("{} buffers; {} for intermediate tensors", tasks.buffers.size(),
                             memory.scratch.ToString()));

  GR_ASSIGN(std::unique_ptr<Program> program,
            LinkProgram(devices_, std::move(tasks), std::move(schedule), plan));
  Note("pack and load weights", (memory.constants + memory.variables).ToString());
  return program;
}

Result<std::unique_ptr<Executor>> GraphScheduler::LinkActors(std::unique_ptr<Program> program) {
  auto executor = std::make_unique<Executor>(runtime_, std::move(program), options_.record_trace);
  GR_TRY(executor->Link());
  Note("link actors", Format("{} actors", executor->program().actor_count()));
  return executor;
}

void GraphScheduler::Note(std::string stage, std::string outcome) {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double, std::milli> taken = now - std::exchange(stage_start_, now);
  report_.stages.push_back({std::move(stage), taken.count(), std::move(outcome)});
}

}  // namespace greenroom
