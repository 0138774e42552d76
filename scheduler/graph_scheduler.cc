#include "scheduler/graph_scheduler.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "device/collective/communicator.h"
#include "graph/ir/digest.h"
#include "graph/kernel_ops/collective_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/kernel_ops/training_ops.h"
#include "graph/passes/data_parallel.h"
#include "graph/passes/passes.h"
#include "graph/passes/specialize.h"
#include "scheduler/build/build_kernels.h"
#include "scheduler/build/clear_accumulators.h"
#include "scheduler/build/evaluator.h"
#include "scheduler/link/link.h"
#include "scheduler/link/saved_weights.h"
#include "scheduler/link/share_weights.h"
#include "scheduler/memory/budgets.h"
#include "scheduler/memory/other_memory.h"
#include "scheduler/memory/verify_memory.h"
#include "scheduler/order/order_tasks.h"
#include "scheduler/order/order_updates.h"
#include "scheduler/order/overlap_collectives.h"
#include "scheduler/report/picture.h"

namespace greenroom {
namespace {

int Ranks(const CompileOptions& options) {
  return options.communicator != nullptr ? std::max(options.communicator->ranks(), 1) : 1;
}

Result<std::vector<SizeValues>> NoSizes() { return std::vector<SizeValues>(); }

}  // namespace

Result<std::unique_ptr<Executor>> GraphScheduler::Compile(Model model) {
  // The model ends here, so that a weight that nobody else holds is freed once it is packed.
  GR_ASSIGN(Graph graph, Lower(Model(std::move(model))));
  OpenProgram unused;
  return CompileLowered(std::move(graph), [] { return NoSizes(); }, unused);
}

Result<Graph> GraphScheduler::SpecializeStage(const Graph& stage, const Signature& signature,
                                              bool generalizes) {
  GR_ASSIGN(const Evaluator evaluator, MakeEvaluator(devices_.back()->device()));
  GR_ASSIGN(Graph graph, SpecializeFor(stage, signature, evaluator, target(), generalizes));
  NoteLowering(stage, graph);
  return graph;
}

Result<std::unique_ptr<Executor>> GraphScheduler::CompileStage(Graph specialized,
                                                               PlannedSizes planned_sizes,
                                                               OpenProgram& open) {
  trusts_sources_ = true;
  return CompileLowered(std::move(specialized), planned_sizes, open);
}

Result<std::unique_ptr<Executor>> GraphScheduler::CompileLowered(Graph graph,
                                                                 PlannedSizes planned_sizes,
                                                                 OpenProgram& open) {
  const std::scoped_lock lock(weights_->compiling);
  std::optional<Graph> spare;
  if (!policy_.recomputes_and_swaps()) spare = graph;
  const size_t stages = report_.stages.size();
  TaskGraph tasks;
  Result<Fitted> fitted = Attempt(std::move(graph), planned_sizes, tasks, open);
  if (spare && !policy_.frugal && fitted.status().code() == StatusCode::kOutOfMemory) {
    BeFrugal();
    report_.stages.resize(stages);
    fitted = Attempt(*std::move(spare), planned_sizes, tasks, open);
  }
  GR_TRY(fitted.status());
  spare.reset();  // Or each weight would stay in memory after it is packed.
  GR_ASSIGN(std::unique_ptr<Executor> executor, Link(tasks, *std::move(fitted)));
  for (const BufferId id : open.tasks.buffers.ids()) {
    const Buffer& linked = tasks.buffers[id];
    open.tasks.buffers[id].streamed = linked.streamed;
    open.weights.Add(linked.resident ? std::optional(std::weak_ptr(linked.resident))
                                     : std::nullopt);
  }
  return executor;
}

Result<Fitted> GraphScheduler::Attempt(Graph graph, PlannedSizes planned_sizes, TaskGraph& tasks,
                                       OpenProgram& open) {
  could_be_leaner_ = false;
  GR_ASSIGN(tasks, MakeTasks(std::move(graph)));
  if (!could_be_leaner_) BeFrugal();
  GR_TRY(ShareWeights(tasks));
  if (tasks.symbols != nullptr) {
    open = {tasks, {}, report_, graph_digest_, could_be_leaner_};
    for (Buffer& buffer : open.tasks.buffers) {
      buffer.fill = nullptr;
      buffer.resident = nullptr;
    }
    for (Task& task : open.tasks.tasks) {
      if (task.recipe.valid()) task.kernel = nullptr;
    }
    GR_ASSIGN(const std::vector<SizeValues> sizes, planned_sizes());
    // The weights are packed by the kernels that asked for their formats.
    for (const Task& task : tasks.tasks) packers_.push_back(task.kernel);
    GR_TRY(tasks.Resize(sizes, devices_));
    Note("resize", Format("{} kernels for {} symbols", tasks.recipes->size(),
                          tasks.symbols->symbols().size()));
  }
  return AssignMemory(tasks);
}

Result<std::unique_ptr<Executor>> GraphScheduler::PlanAgain(const OpenProgram& open,
                                                            const SizeValues& sizes) {
  const std::scoped_lock lock(weights_->compiling);
  BeFrugal();
  report_ = open.report;
  graph_digest_ = open.graph_digest;
  TaskGraph tasks = open.tasks;
  for (const BufferId id : tasks.buffers.ids()) {
    const auto& weight = open.weights[id];
    if (!weight) continue;
    tasks.buffers[id].resident = weight->lock();
    if (tasks.buffers[id].resident == nullptr)
      return Unavailable("the session's device was released; compile the model again");
  }
  GR_TRY(tasks.Resize({&sizes, 1}, devices_));
  GR_ASSIGN(Fitted fitted, AssignMemory(tasks));
  return Link(tasks, std::move(fitted));
}

Result<std::unique_ptr<Program>> GraphScheduler::CompileWithoutActors(const Model& model) {
  const std::scoped_lock lock(weights_->compiling);
  has_actors_ = false;
  GR_ASSIGN(Graph graph, Lower(model));
  if (HasStrings(graph)) return Unsupported("ops on strings run only in a session");
  BeFrugal();
  GR_ASSIGN(TaskGraph tasks, MakeTasks(std::move(graph)));
  GR_TRY(ShareWeights(tasks));
  GR_ASSIGN(Fitted fitted, AssignMemory(tasks));
  return LinkProgram(devices_, accelerated_, tasks, std::move(fitted.schedule), fitted.plan);
}

Result<TaskGraph> GraphScheduler::MakeTasks(Graph graph) {
  Note("dead code", Format("{} removed", RemoveDeadCode(graph)));
  // Before equal constants are merged, since each rank may have its own.
  if (Ranks(options_) > 1) graph_digest_ = DigestOf(graph);
  Note("common subexpressions", Format("{} merged", MergeCommonSubexpressions(graph)));
  if (const size_t found = CompleteAtan2(graph); found > 0)
    Note("complete atan2", Format("{} are 0 at the origin", found));
  GR_TRY(SettleNarrowWeights(graph));
  GR_TRY(Distribute(graph));
  GR_TRY(SelectKernels(graph));
  GR_TRY(OptimizeForDevice(graph));
  GR_ASSIGN(TaskGraph tasks, BuildTasks(std::move(graph)));
  GR_TRY(ArrangeTasks(tasks));
  return tasks;
}

Target GraphScheduler::target() const {
  return {Ranks(options_), devices_.front()->device().info().has_quantized_kernels};
}

Status GraphScheduler::SettleNarrowWeights(Graph& graph) {
  Device& host = devices_.back()->device();
  const auto make_evaluator = [&] { return MakeEvaluator(host); };
  if (!accelerated_ && options_.fusion) {
    const auto supports = [&](const Graph& in, const Node& node) {
      return host.Supports(in, node);
    };
    GR_ASSIGN(const size_t widened, WidenFloat16Model(graph, supports, make_evaluator));
    if (widened > 0) Note("widen float16", Format("{} ops keep float32", widened));
  }
  if (target().has_quantized_kernels && options_.fusion) {
    GR_ASSIGN(const size_t fused, FuseQuantized(graph));
    if (fused > 0) Note("fuse quantised ops", Format("{} fused", fused));
  }
  // An accelerator's memory is scarce, and its kernels do not pack their weights.
  const Bytes most = accelerated_ ? Bytes::KiB(64) : Bytes::Unlimited();
  GR_ASSIGN(const size_t folded, FoldDequantizedWeights(graph, most, make_evaluator));
  if (folded > 0) Note("dequantise weights", Format("{} folded", folded));
  return {};
}

Result<Graph> GraphScheduler::Lower(const Model& model) {
  GR_ASSIGN(Evaluator evaluator, MakeEvaluator(devices_.back()->device()));
  GR_ASSIGN(
      Graph graph,
      Specialize(model.graph(), {options_.dims, options_.input_shapes, options_.constant_inputs},
                 std::move(evaluator), target()));
  NoteLowering(model.graph(), graph);
  return graph;
}

void GraphScheduler::NoteLowering(const Graph& model, const Graph& graph) {
  const auto views = static_cast<size_t>(std::ranges::count_if(graph.nodes, IsView));
  Note("infer shapes and fold", Format("{} nodes became {} kernel ops and {} views",
                                       model.nodes.size(), graph.nodes.size() - views, views));
}

Status GraphScheduler::Distribute(Graph& graph) {
  if (options_.data_parallel && options_.communicator == nullptr)
    return InvalidArgument("data_parallel needs a communicator");
  if (!options_.data_parallel &&
      (options_.shard_optimizer || options_.shard_weights || !options_.averaged_outputs.empty()))
    return InvalidArgument(
        "shard_optimizer, shard_weights and averaged_outputs need data_parallel");
  if (options_.communicator == nullptr) return {};
  const Communicator::Membership& group = options_.communicator->membership();
  GR_TRY(group.Check());
  if (group.ranks == 1) return {};
  if (options_.data_parallel) {
    report_.replicas = options_.communicator;
    SeparateRandomStreams(graph, group.rank);
    GR_TRY(KeepReplicasEqual(graph, options_.averaged_outputs, options_.own_variables));
  }
  if (options_.shard_weights) {
    GR_ASSIGN(ShardedWeights sharded,
              ShardWeights(graph, {group.rank, group.ranks, options_.sharded_variables,
                                   options_.bucket_size, policy_.budget}));
    report_.sharded = std::move(sharded.wholes);
    report_.keeping = sharded.keeping;
    Note("shard the weights",
         Format("{} variables; {} of {} stay gathered for the backward pass",
                report_.sharded.size(), sharded.kept.ToString(), sharded.keeping.most.ToString()));
  } else if (options_.shard_optimizer) {
    GR_ASSIGN(report_.sharded, ShardOptimizer(graph, group.rank, group.ranks));
    Note("shard the optimizer", Format("{} variables", report_.sharded.size()));
  }
  const auto tensors = std::ranges::count_if(graph.nodes, IsCollective);
  const size_t buckets = BucketCollectives(graph, options_.bucket_size, group.backend);
  Note("bucket collectives",
       Format("{} tensors in {} buckets, among {} ranks; a rank sends {}", tensors, buckets,
              group.ranks, BytesSent(graph, group.ranks).ToString()));
  return {};
}

Status GraphScheduler::SelectKernels(Graph& graph) {
  size_t widened = 0;
  if (!CheckKernelsExist(devices_, graph).ok()) {
    widened = WidenUnsupportedTypes(graph, [&](const Graph& in, const Node& node) {
      return DeviceFor(devices_, in, node).valid();
    });
    GR_TRY(CheckKernelsExist(devices_, graph));
  }
  Note("select kernels", Format("{} run in a wider type", widened));
  return {};
}

Status GraphScheduler::OptimizeForDevice(Graph& graph) {
  const Device& device = devices_.front()->device();
  const auto supports = [&](const Graph& in, const Node& node) {
    return device.Supports(in, node);
  };
  GR_TRY(AdoptVariableLayouts(*weights_, graph));
  if (const size_t scatters = ScatterInPlace(graph, supports); scatters > 0)
    Note("scatter in place", Format("{} write into their variables", scatters));
  if (options_.fusion) {
    Note("recognise functions", Format("{} recognised", RecognizeFunctions(graph, supports)));
    Note("fuse attention", Format("{} fused", FuseAttention(graph, supports)));
    GR_ASSIGN(const size_t folded, FoldChannelScales(graph));
    Note("fold channel scales", Format("{} folded into weights", folded));
    Note("fuse epilogues", Format("{} fused into matmuls", FuseEpilogues(graph, supports)));
    Note("fuse separable", Format("{} fused", FuseSeparableConvolutions(graph, supports)));
    if (policy_.merges_kernels()) {
      const size_t merged = MergeMatMuls(graph, supports);
      could_be_leaner_ |= merged > 0;
      Note("merge matmuls", Format("{} merged", merged));
    }
    const size_t grouped = device.info().groups_attention_heads ? GroupAttentionHeads(graph) : 0;
    if (grouped > 0) Note("group attention heads", Format("{} read no repeats", grouped));
    Note("fuse elementwise", Format("{} fused into chains", FuseElementwise(graph, supports)));
    const bool merges = accelerated_ && policy_.merges_kernels() && !options_.offload_optimizer;
    if (const size_t merged = merges ? MergeUpdates(graph, supports) : 0; merged > 0) {
      could_be_leaner_ = true;
      Note("merge updates", Format("{} merged", merged));
    }
  }
  if (options_.bfloat16 && !accelerated_)
    Note("round to bfloat16", Format("{} matmuls and convolutions", RoundMatMulsToBfloat16(graph)));
  if (const size_t tied = options_.fusion ? ShareTiedTables(graph, supports) : 0; tied > 0)
    Note("share tied tables", Format("{} read a matmul's matrix", tied));
  CheckBeforeScatters(graph);
  Note("order updates", Format("{} variables copied for late readers", SnapshotVariables(graph)));
  return {};
}

Result<Residency> GraphScheduler::ChooseResidency(const Graph& graph) const {
  const bool binds = accelerated_ && options_.device_interop && !HasStrings(graph);
  Residency residency{.ports_on_device = binds || !has_actors_, .marks_checks = binds};
  if (!accelerated_ || !options_.offload_optimizer) return residency;
  if (!HasPinnedMemory(devices_))
    return Unsupported("{} cannot offload an optimizer", devices_.front()->name().ToString());
  residency.offloaded =
      OptimizerState(graph, devices_.back()->device(), [&](const std::string& name) {
        const auto known = weights_->variables.Find(name);
        return !known || (!known->streamed && !known->home->has_devices_memory());
      });
  return residency;
}

Result<TaskGraph> GraphScheduler::BuildTasks(Graph graph) {
  GR_ASSIGN(Residency residency, ChooseResidency(graph));
  GR_ASSIGN(TaskGraph tasks,
            BuildKernels(devices_, *runtime_.workers(), graph, std::move(residency)));
  for (const std::string& name : options_.donated_inputs) {
    const auto input = std::ranges::find(tasks.inputs, name, &TaskGraph::Port::name);
    if (input == tasks.inputs.end())
      return InvalidArgument("there is no input {} to donate", Quoted(name));
    // An accelerator works on an upload, which it overwrites anyway.
    tasks.buffers[input->buffer].donated = !accelerated_;
  }
  std::set<std::string> fallbacks;
  for (const Task& task : tasks.tasks) {
    if (task.device != kPrimaryDevice && task.info.op != kernel_op::kCopy &&
        task.info.op != kernel_op::kSizes && task.info.op != kernel_op::kAdamUpdate &&
        task.info.op != kernel_op::kMomentumUpdate)
      fallbacks.insert(task.info.op);
  }
  report_.host_fallbacks.assign(fallbacks.begin(), fallbacks.end());
  const auto copies = std::ranges::count_if(tasks.tasks, [](const Task& task) {
    return task.transfer || task.info.op == kernel_op::kCopy;
  });
  Note("build kernels",
       Format("{} kernels, of which {} change a layout or a device", tasks.tasks.size(), copies));
  return tasks;
}

Status GraphScheduler::ArrangeTasks(TaskGraph& tasks) {
  OrderUpdatesAfterChecks(tasks, accelerated_);
  const auto [before, after] = OrderTasks(tasks);
  Note("order kernels",
       Format("live tensors peak at {}, from {}", after.ToString(), before.ToString()));
  OverlapCollectives(tasks, policy_.collectives_in_flight(tasks.tasks.size()));
  could_be_leaner_ |= !policy_.frugal && std::ranges::any_of(tasks.tasks, &Task::collective);
  GR_ASSIGN(const size_t fills, ClearAccumulators(devices_, tasks));
  if (fills > 0) Note("clear accumulators", Format("{} fills", fills));
  return {};
}

Status GraphScheduler::ShareWeights(TaskGraph& tasks) {
  for (Buffer& buffer : tasks.buffers) buffer.immutable = trusts_sources_;
  if (options_.precompiled != nullptr) {
    GR_ASSIGN(const Bytes adopted, AdoptPackedWeights(*options_.precompiled, tasks));
    Note("find packed weights", adopted.ToString());
  }
  GR_ASSIGN(const Bytes shared, AdoptStoredBuffers(*weights_, devices_, policy_, tasks));
  if (!shared.empty()) Note("share weights", shared.ToString());
  return accelerated_ || tasks.variables.empty()
             ? Status()
             : FindVariableHomes(options_.borrowed_variables, tasks);
}

Result<Fitted> GraphScheduler::AssignMemory(TaskGraph& tasks) {
  if (accelerated_ && has_actors_)
    Note("pin staging buffers", StageInPinnedMemory(devices_, tasks).ToString());
  const int offered = devices_.front()->device().info().compute_streams;
  const int threads = offered > 0 ? 1 : runtime_.workers()->threads();
  const bool writes = accelerated_ || weights_->has_swap_directory;
  const auto open_store = [&] {
    // A program without actors has nobody to swap for it.
    const bool reads = std::ranges::any_of(tasks.buffers, &Buffer::borrowed);
    std::optional<SwapStore> store;
    if (has_actors_ && (reads || writes)) {
      store = OpenSwapStore(devices_, accelerated_, weights_->swap_files);
      store->is_writable = writes;
    }
    return store;
  };
  // Tensors that are allocated one by one have a known peak only if the kernels run in one order.
  const bool in_order = options_.granularity == Granularity::kKernel && policy_.has_budget();
  if (in_order) spill_ = open_store();
  if (spill_ && !spill_->is_writable) spill_.reset();
  // It walks all of the weight store's programs, so without a budget only now and then, to forget
  // the dead.
  const bool looks =
      policy_.has_budget() || weights_->steps.size() <= 64 || weights_->steps.size() % 1024 == 0;
  const Bytes other_step = looks ? weights_->LargestStep() : Bytes();
  Result<Fitted> attempt = FitTasks(
      tasks, devices_, options_,
      {in_order ? 1 : std::max(offered, threads), threads, open_store, other_step, policy_});
  if (has_actors_ && !writes && BudgetNamedIn(attempt.status()))
    attempt = SuggestingSwapDirectory(attempt.status());
  // A larger budget would keep more gathered weights.
  if (const std::optional<Bytes> floor = BudgetNamedIn(attempt.status());
      floor && !report_.keeping.most.empty())
    return NamingBudget(attempt.status(), report_.keeping.BudgetFor(*floor));
  GR_ASSIGN(Fitted fitted, std::move(attempt));
  const auto& [schedule, plan, slowdown] = fitted;
  report_.slowdown = slowdown;
  if (slowdown > 1) Note("fit the budget", DescribeEvictions(tasks, slowdown));
  const DeviceMemory& memory = plan.devices[kPrimaryDevice];
  Note("plan memory",
       Format(
           "{} segments on {} streams; {} for intermediate tensors, {:.4f}x the bound; {} in place",
           schedule.segments.size(), schedule.streams.size(), memory.scratch.ToString(),
           memory.scratch.empty() ? 1
                                  : static_cast<double>(memory.scratch.count()) /
                                        static_cast<double>(memory.scratch_bound.count()),
           std::ranges::count_if(plan.sharing.overwrites, &BufferId::valid)));
  GR_TRY(VerifyMemory(tasks, devices_, schedule, plan));
  report_.memory = plan.devices;
  report_.arenas = PictureArenas(tasks, devices_, schedule, plan);
  if (slowdown > 1 && !report_.arenas.empty())
    report_.arenas.front().facts.emplace_back("to fit the budget",
                                              DescribeEvictions(tasks, slowdown));
  Note("verify memory", Format("{} buffers", tasks.buffers.size()));
  return fitted;
}

Result<std::unique_ptr<Executor>> GraphScheduler::Link(TaskGraph& tasks, Fitted fitted) {
  GR_ASSIGN(std::unique_ptr<Program> program,
            LinkProgram(devices_, accelerated_, tasks, std::move(fitted.schedule), fitted.plan));
  if (std::ranges::any_of(program->segments, &Segment::collective)) {
    program->communicator = options_.communicator;
    program->graph_digest = graph_digest_;
  }
  program->records = options_.cuda_graphs;
  program->spill_memory = spill_.value_or(SwapStore()).memory;
  program->spill_copier = spill_.value_or(SwapStore()).copier;
  const DeviceMemory& memory = fitted.plan.devices[kPrimaryDevice];
  Note("pack and load weights", (memory.constants + memory.variables).ToString());
  auto executor =
      std::make_unique<Executor>(runtime_, weights_, std::move(program), options_.record_trace);
  GR_TRY(executor->Link());
  GR_TRY(PublishStoredBuffers(tasks, devices_, *weights_));
  weights_->sharded.insert(report_.sharded.begin(), report_.sharded.end());
  if (!report_.sharded.empty()) weights_->replicas = report_.replicas;
  Note("link actors", Format("{} actors", executor->program().actor_count()));
  return executor;
}

void GraphScheduler::Note(std::string stage, std::string outcome) {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double, std::milli> taken = now - std::exchange(stage_start_, now);
  report_.stages.push_back({std::move(stage), taken.count(), std::move(outcome)});
}

}  // namespace greenroom
