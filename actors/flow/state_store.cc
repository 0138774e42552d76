#include "actors/flow/state_store.h"

#include <algorithm>
#include <cstring>

#include "actors/flow/flow_executor.h"

namespace greenroom {
namespace {

constexpr size_t kGrowingAxis = 1;
constexpr std::int64_t kLeastSpare = 64;

// The size that the inputs have for a named dimension.
std::optional<std::int64_t> SizeNamed(const std::string& name, const std::vector<InputSpec>& specs,
                                      const std::vector<const Tensor*>& given) {
  for (size_t i = 0; !name.empty() && i < specs.size(); ++i) {
    const std::vector<std::string>& names = specs[i].dim_names;
    const auto axis = static_cast<size_t>(std::ranges::find(names, name) - names.begin());
    if (given[i] != nullptr && axis < std::min(names.size(), given[i]->dims().size()))
      return given[i]->dims()[axis];
  }
  return std::nullopt;
}

}  // namespace

StateStore::StateStore(std::vector<StateLink> links, std::vector<InputSpec> inputs,
                       std::shared_ptr<Allocator> pool)
    : links_(std::move(links)),
      inputs_(std::move(inputs)),
      host_(std::move(pool), nullptr, [] { return false; }) {
  for (const StateLink& link : links_) last_output_first_.push_back(link.output);
  std::ranges::sort(last_output_first_, std::greater());
}

Result<Tensor> StateStore::Fresh(const StateLink& link,
                                 const std::vector<const Tensor*>& given) const {
  const InputSpec& spec = inputs_[link.input];
  TensorType type{spec.dtype, spec.dims};
  for (size_t axis = 0; axis < type.dims.size(); ++axis) {
    if (type.dims[axis] != InputSpec::kUnknown) continue;
    const bool is_empty = spec.dim_names.empty() || (link.growing_axis && axis == kGrowingAxis);
    type.dims[axis] = is_empty ? 0 : SizeNamed(spec.dim_names[axis], inputs_, given).value_or(0);
  }
  GR_ASSIGN(Tensor zeros, host_.Allocate(type));
  if (zeros.size() > 0) std::memset(zeros.data(), 0, type.bytes().count());
  return zeros;
}

Result<std::uint64_t> StateStore::Feed(Run& run) const {
  if (const size_t count = run.values ? run.values->size() : run.inputs.size();
      count + links_.size() != inputs_.size()) {
    std::vector<InputSpec> others = inputs_;
    DropInputs(others);
    return CheckInputCount(others, count);
  }
  for (const StateLink& link : links_) {
    if (run.values) run.values->emplace(run.values->begin() + link.input);
    if (!run.values) run.inputs.emplace(run.inputs.begin() + link.input);
  }
  std::vector<const Tensor*> given(inputs_.size());
  for (size_t i = 0; i < given.size(); ++i)
    given[i] = run.values ? std::get_if<Tensor>(&(*run.values)[i]) : &run.inputs[i];
  for (const StateLink& link : links_) given[link.input] = nullptr;

  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; const StateLink& link : links_) {
    GR_ASSIGN(const Tensor state, kept_.empty() ? Fresh(link, given) : kept_[i].value);
    if (link.growing_axis && !kept_.empty())
      run.growing.push_back(
          {link.output, state.storage(), state.type().bytes(), kept_[i].capacity});
    if (run.values) (*run.values)[link.input] = state;
    if (!run.values) run.inputs[link.input] = state;
    ++i;
  }
  return epoch_;
}

// With no memory to spare, each run makes a longer copy instead.
void StateStore::MakeRoom(Kept& kept) const {
  const TensorType type = kept.value.type();
  if (kept.value.size() == 0) return;
  const std::int64_t length = type.dims[kGrowingAxis];
  if (type.bytes() + Bytes(type.bytes().count() / length) <= kept.capacity) return;
  TensorType larger = type;
  larger.dims[kGrowingAxis] += std::max(kLeastSpare, length / (host_.is_limited() ? 8 : 2));
  const Result<Tensor> moved = host_.Allocate(larger);
  if (!moved.ok()) return;
  const Tensor start = moved->View(Layout::Dense(type.dims));
  CopyElements(start, kept.value);
  kept = {start, larger.bytes()};
}

void StateStore::Keep(Run& run, std::uint64_t epoch, bool stays) {
  run.growing.clear();
  std::vector<Tensor> news;
  news.reserve(links_.size());
  for (const StateLink& link : links_) news.push_back(run.outputs[link.output]);
  DropOutputs(run.outputs);
  if (run.values) DropOutputs(*run.values);
  const std::scoped_lock lock(mutex_);
  if (!stays || epoch != epoch_) return;
  kept_.resize(links_.size());
  for (size_t i = 0; i < links_.size(); ++i) {
    if (news[i].data() != kept_[i].value.data()) kept_[i].capacity = {};
    kept_[i].value = std::move(news[i]);
  }
  for (size_t i = 0; i < links_.size(); ++i) {
    if (links_[i].growing_axis) MakeRoom(kept_[i]);
  }
}

void StateStore::Reset() {
  const std::scoped_lock lock(mutex_);
  kept_.clear();
  ++epoch_;
}

}  // namespace greenroom
