#include "device/cuda/cudnn/cudnn_plans.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.h"

namespace greenroom::cuda {
namespace {

using Compiling = EngineRules::Compiling;

bool IsDeclined(const Status& status) { return status.code() == StatusCode::kUnsupported; }

template <class Note>
Result<std::vector<Note>> NotesOf(const BackendDescriptor& engine, cudnnBackendAttributeName_t name,
                                  cudnnBackendAttributeType_t type, int most) {
  std::vector<Note> notes(most);
  GR_ASSIGN(const std::int64_t count, engine.Read(name, type, most, notes.data()));
  notes.resize(std::min<std::int64_t>(count, most));
  return notes;
}

}  // namespace

// Each function gives Unsupported where cuDNN or the rules decline.
class CudnnPlans::Search {
 public:
  using Found = Result<std::shared_ptr<const CudnnPlan>>;

  Search(CudnnPlans& plans, const CudnnGraph& graph, const EngineRules& rules, cudnnHandle_t handle,
         const std::string& key)
      : plans_(plans),
        gpu_(plans.gpu_),
        graph_(graph),
        rules_(rules),
        handle_(handle),
        disk_key_(Format("cuDNN {} on {}\n{}", gpu_.api().cudnnGetVersion(), plans.model_, key)),
        settings_{Setting::One(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)} {}

  Found Run() {
    if (Found kept = Load(); kept.ok()) return kept;
    GR_TRY(Describe());
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      if (Found found = TryRanked(mode); !IsDeclined(found.status())) return found;
    }
    return Unsupported("no engine takes the graph");
  }

 private:
  Status Describe() {
    const bool resizes = rules_.compiling == Compiling::kForAllShapes;
    std::vector<Setting> own = {
        Setting::One(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_)};
    if (resizes) {
      own.push_back(Setting::One(CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED,
                                 CUDNN_TYPE_BOOLEAN, true));
    }
    GR_ASSIGN(parts_, graph_.Describe(gpu_, std::move(own)));
    if (!resizes) return {};
    std::vector<BackendDescriptor>& cache = plans_.kernel_caches_[graph_.Key(/*with_sizes=*/false)];
    if (cache.empty()) {
      GR_ASSIGN(
          BackendDescriptor made,
          BackendDescriptor::Make(gpu_, CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR,
                                  {parts_.back().As(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH)}));
      cache = parts_;
      cache.push_back(std::move(made));
    }
    parts_.insert(parts_.begin(), cache.back());
    settings_.push_back(cache.back().As(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE));
    return {};
  }

  Found TryRanked(cudnnBackendHeurMode_t mode) {
    constexpr int kMostCandidates = 64;
    GR_ASSIGN(const BackendDescriptor heuristic,
              BackendDescriptor::Make(
                  gpu_, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                  {parts_.back().As(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH),
                   Setting::One(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)}));
    std::vector<BackendDescriptor> candidates;
    std::array<cudnnBackendDescriptor_t, kMostCandidates> handles{};
    for (cudnnBackendDescriptor_t& handle : handles) {
      GR_ASSIGN(BackendDescriptor empty,
                BackendDescriptor::Empty(gpu_, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
      handle = candidates.emplace_back(std::move(empty)).get();
    }
    GR_ASSIGN(const std::int64_t count,
              heuristic.Read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                             kMostCandidates, static_cast<void*>(handles.data())));
    for (std::int64_t i = 0; i < std::min<std::int64_t>(count, kMostCandidates); ++i) {
      if (Found found = Try(candidates[i]); !IsDeclined(found.status())) return found;
    }
    return Unsupported("no ranked engine takes the graph");
  }

  bool Forbids(cudnnBackendNumericalNote_t note) const {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return !rules_.tensor_cores;
    return note != CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
  }

  Found Try(const BackendDescriptor& candidate) {
    GR_ASSIGN(const BackendDescriptor engine,
              BackendDescriptor::Empty(gpu_, CUDNN_BACKEND_ENGINE_DESCRIPTOR));
    cudnnBackendDescriptor_t filled = engine.get();
    GR_TRY(candidate
               .Read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                     static_cast<void*>(&filled))
               .status());
    GR_ASSIGN(const auto numerics, NotesOf<cudnnBackendNumericalNote_t>(
                                       engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                       CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
    GR_ASSIGN(const auto behaviour, NotesOf<cudnnBackendBehaviorNote_t>(
                                        engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                        CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
    const bool compiles =
        std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
    if (std::ranges::any_of(numerics, [&](auto note) { return Forbids(note); }) ||
        (compiles && rules_.compiling == Compiling::kNever))
      return Unsupported("the engine breaks a rule");

    std::vector<BackendDescriptor> parts = parts_;
    parts.push_back(candidate);
    GR_ASSIGN(const BackendDescriptor plan,
              MakePlan(candidate.As(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)));
    Found found = Finish(std::move(parts), plan);
    if (found.ok() && compiles && rules_.compiling == Compiling::kForTheShape) Save(plan);
    return found;
  }

  Result<BackendDescriptor> MakePlan(Setting origin) const {
    std::vector<Setting> settings = settings_;
    settings.push_back(std::move(origin));
    return BackendDescriptor::Make(gpu_, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, settings);
  }

  Found Finish(std::vector<BackendDescriptor> parts, const BackendDescriptor& plan) const {
    std::int64_t workspace = 0;
    GR_TRY(plan.Read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace)
               .status());
    if (Bytes(workspace) > rules_.most_workspace) return Unsupported("the workspace is too large");
    parts.push_back(plan);
    return std::make_shared<const CudnnPlan>(gpu_, graph_, std::move(parts), Bytes(workspace));
  }

  static constexpr auto kJson = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;

  Found Load() const {
    const auto json =
        rules_.compiling == Compiling::kForTheShape ? plans_.disk_.Read(disk_key_) : std::nullopt;
    if (!json) return Unsupported("no plan was kept");
    GR_ASSIGN(const BackendDescriptor plan, MakePlan(Setting::List(kJson, CUDNN_TYPE_CHAR, *json)));
    return Finish({}, plan);
  }

  void Save(const BackendDescriptor& plan) const {
    if (plans_.disk_.folder.empty()) return;
    const Result<std::int64_t> size = plan.Read(kJson, CUDNN_TYPE_CHAR, 0, nullptr);
    if (!size.ok()) return;
    std::string json(*size, '\0');
    if (plan.Read(kJson, CUDNN_TYPE_CHAR, *size, json.data()).ok())
      plans_.disk_.Write(disk_key_, json);
  }

  CudnnPlans& plans_;
  Gpu& gpu_;
  const CudnnGraph& graph_;
  const EngineRules& rules_;
  cudnnHandle_t handle_;
  const std::string disk_key_;
  std::vector<Setting> settings_;         // Of every execution plan.
  std::vector<BackendDescriptor> parts_;  // The operation graph is the last.
};

Result<std::shared_ptr<const CudnnPlan>> CudnnPlans::Find(const CudnnGraph& graph,
                                                          const EngineRules& rules,
                                                          cudnnHandle_t handle) {
  const std::string key =
      Format("{} {} {}\n{}", rules.tensor_cores, static_cast<int>(rules.compiling),
             rules.most_workspace.count(), graph.Key(/*with_sizes=*/true));
  const std::scoped_lock lock(mutex_);
  if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
  const Search::Found found = Search(*this, graph, rules, handle, key).Run();
  if (!IsDeclined(found.status())) GR_TRY(found.status());
  // Kernels keep the plans that are in use.
  if (plans_.size() == kMostPlans) plans_.clear();
  return plans_[key] = found.ok() ? *found : nullptr;
}

}  // namespace greenroom::cuda
