#include "session/dynamic/stage_cache.h"

#include <algorithm>

#include "graph/flow/isolate.h"
#include "scheduler/graph_scheduler.h"

namespace greenroom {
namespace {

constexpr size_t kMostIsolations = 4;
// Below this, no isolation pays.
constexpr size_t kFewestIsolatedNodes = 40;
// A constant result is kept on the host, outside the budget, up to this size.
constexpr Bytes kLargestKeptResult = Bytes::KiB(4);

// Shape arithmetic then crosses from one stage to the next without a kernel.
Status TakeConstantOutputs(Graph& graph, StageProgram& program) {
  std::vector<Graph::Output> computed;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const Tensor* const data = graph.constant(graph.outputs[i].value);
    if (data != nullptr && data->type().bytes() <= kLargestKeptResult) {
      GR_ASSIGN(program.constants[i], data->Dense());
    } else {
      computed.push_back(std::move(graph.outputs[i]));
    }
  }
  graph.outputs = std::move(computed);
  return {};
}

}  // namespace

StageCache::StageCache(std::shared_ptr<EngineState> engine, std::shared_ptr<WeightStore> weights,
                       CompileOptions options, const FlowBlock& model, bool isolates)
    : engine_(std::move(engine)),
      weights_(std::move(weights)),
      options_(std::move(options)),
      isolates_(isolates),
      sole_stage_(model.is_one_stage ? model.statements.front().stage.get() : nullptr) {}

std::string_view StageCache::Signature::Of(size_t input) const {
  const size_t begin = input == 0 ? 0 : ends[input - 1];
  return std::string_view(bytes).substr(begin, ends[input] - begin);
}

StageCache::Signature StageCache::Sign(const Graph& stage, std::span<const Tensor> inputs) {
  Signature signature;
  std::string& bytes = signature.bytes;
  bytes.reserve(48 * inputs.size());
  signature.ends.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Dims& dims = inputs[i].dims();
    bytes += static_cast<char>(inputs[i].dtype());
    bytes += static_cast<char>(dims.size());
    if (!dims.empty())
      bytes.append(reinterpret_cast<const char*>(dims.data()), dims.size() * sizeof(dims[0]));
    if (stage.input_specs[i].decides_shapes && inputs[i].size() > 0)
      bytes.append(inputs[i].data<char>(), inputs[i].size() * SizeOf(inputs[i].dtype()));
    signature.ends.push_back(bytes.size());
  }
  return signature;
}

StageCache::Shelf& StageCache::ShelfOf(const Graph& stage) {
  const std::scoped_lock lock(mutex_);
  Shelf*& shelf = shelf_of_[&stage];
  if (shelf == nullptr) shelf = &shelves_.emplace_back();
  return *shelf;
}

StagePrograms::Choice StageCache::Recall(Shelf& shelf, const Signature& signature, bool whole) {
  const std::scoped_lock lock(mutex_);
  const auto entry = std::ranges::find(shelf.entries, signature.bytes, &Entry::key);
  if (entry != shelf.entries.end()) {
    shelf.entries.splice(shelf.entries.begin(), shelf.entries, entry);
    return {entry->program};
  }
  for (const auto& [seen, steady, parts] : shelf.isolations) {
    bool suits = !whole;
    for (size_t i = 0; suits && i < steady.size(); ++i)
      suits = !steady[i] || seen.Of(i) == signature.Of(i);
    if (suits) return {.parts = parts};
  }
  return {};
}

Result<StagePrograms::Choice> StageCache::Find(const Graph& stage, std::span<const Tensor> inputs,
                                               bool whole) {
  Signature signature = Sign(stage, inputs);

  Shelf& shelf = ShelfOf(stage);
  if (Choice known = Recall(shelf, signature, whole); known.program || known.parts) return known;
  const std::scoped_lock compiling(compiling_);
  if (Choice known = Recall(shelf, signature, whole); known.program || known.parts) return known;

  const bool observes =
      isolates_ && !whole && !shelf.is_part && stage.nodes.size() >= kFewestIsolatedNodes;
  IdVector<ValueId, ValueFacts> facts;
  auto program = Compile(stage, inputs, observes ? &facts : nullptr);
  // The programs that are kept may be what leaves no room.
  for (const size_t kept : {1, 0}) {
    if (program.status().code() == StatusCode::kOutOfMemory && Shrink(kept))
      program = Compile(stage, inputs, nullptr);
  }
  GR_TRY(program.status());
  if (!facts.empty()) {
    if (!shelf.last_facts.empty()) Isolate(stage, shelf, signature, facts);
    shelf.last_compiled = signature;
    shelf.last_facts = std::move(facts);
  }

  std::list<Entry> dropped;  // Outside the lock.
  const std::scoped_lock lock(mutex_);
  shelf.entries.push_front({std::move(signature.bytes), *program});
  if (shelf.entries.size() > options_.cached_shapes)
    dropped.splice(dropped.end(), shelf.entries, std::prev(shelf.entries.end()));
  return Choice{*std::move(program)};
}

Result<std::shared_ptr<const CompiledStage>> StageCache::Compile(
    const Graph& stage, std::span<const Tensor> inputs, IdVector<ValueId, ValueFacts>* facts) {
  auto program = std::make_shared<CompiledStage>(engine_);
  program->constants.resize(stage.outputs.size());
  GR_TRY(program->compiled.Compile(
      weights_, options_, [&](GraphScheduler& scheduler) -> Result<std::unique_ptr<Executor>> {
        GR_ASSIGN(Graph graph, scheduler.SpecializeStage(stage, inputs, facts));
        if (&stage != sole_stage_) {
          GR_TRY(TakeConstantOutputs(graph, *program));
          if (graph.outputs.empty() && std::ranges::none_of(graph.nodes, &Node::HasSideEffects))
            return nullptr;
        }
        return scheduler.CompileStage(std::move(graph));
      }));
  program->executor = program->compiled.executor.get();
  CompileReport news;
  for (const std::string& op : program->compiled.report.host_fallbacks) {
    if (fallbacks_.insert(op).second) news.host_fallbacks.push_back(op);
  }
  WarnOfFallbacks(engine_->logger, weights_->variables.device().name(), news);
  return program;
}

void StageCache::Isolate(const Graph& stage, Shelf& shelf, const Signature& signature,
                         const IdVector<ValueId, ValueFacts>& facts) {
  Isolation isolation{signature};
  for (size_t i = 0; i < signature.ends.size(); ++i)
    isolation.steady.push_back(signature.Of(i) == shelf.last_compiled.Of(i));
  const auto twin = std::ranges::find(shelf.isolations, isolation.steady, &Isolation::steady);
  if (twin == shelf.isolations.end() && shelf.isolations.size() >= kMostIsolations) return;
  std::optional<FlowBlock> parts = IsolateChanges(stage, shelf.last_facts, facts);
  if (!parts) return;
  if (twin != shelf.isolations.end()) {
    // The same inputs change, as after a change of the batch size, so the old parts serve.
    const std::scoped_lock lock(mutex_);
    twin->seen = signature;
    return;
  }
  isolation.parts = std::make_shared<FlowBlock>(*std::move(parts));
  for (const Statement& statement : isolation.parts->statements)
    ShelfOf(*statement.stage).is_part = true;
  const std::scoped_lock lock(mutex_);
  shelf.isolations.push_back(std::move(isolation));
}

std::vector<std::shared_ptr<const CompiledStage>> StageCache::Latest() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const CompiledStage>> programs;
  for (const Shelf& shelf : shelves_) {
    if (!shelf.entries.empty() && shelf.entries.front().program->executor != nullptr)
      programs.push_back(shelf.entries.front().program);
  }
  return programs;
}

std::vector<std::shared_ptr<const CompiledStage>> StageCache::All() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const CompiledStage>> programs;
  for (const Shelf& shelf : shelves_) {
    for (const Entry& entry : shelf.entries) {
      if (entry.program->executor != nullptr) programs.push_back(entry.program);
    }
  }
  return programs;
}

bool StageCache::Shrink(size_t kept) {
  std::list<Entry> dropped;  // Outside the lock.
  const std::scoped_lock lock(mutex_);
  for (Shelf& shelf : shelves_) {
    while (shelf.entries.size() > kept)
      dropped.splice(dropped.end(), shelf.entries, std::prev(shelf.entries.end()));
  }
  return !dropped.empty();
}

}  // namespace greenroom
