// Scan. Opset 8's has a batch axis, along which it scans each entry by itself, for a length of its
// own; the later ones are that with a batch of one.

#include <algorithm>

#include "actors/flow/control_actors.h"
#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

class ScanActor final : public ControlActor {
 public:
  using ControlActor::ControlActor;

 private:
  Status Begin(FlowValues inputs) override {
    const Node& node = statement().node;
    batched_ = node.opset < 9;
    const size_t first = batched_ ? 1 : 0;
    const size_t states = inputs.size() - first - node.Ints("scan_input_axes").size();
    for (size_t i = first; i < inputs.size(); ++i) {
      Result<Tensor> tensor = AsTensor(std::move(inputs[i]));
      if (!tensor.ok()) return tensor.status().In(Format("input {}", i));
      if (i < first + states) {
        initial_.push_back(*std::move(tensor));
      } else {
        GR_TRY(AddScanned(*tensor));
      }
    }
    const Dims& dims = scanned_.front().dims();
    batch_ = batched_ ? dims[0] : 1;
    length_ = dims[first];
    for (const Tensor& state : initial_) {
      GR_REQUIRE(!batched_ || (!state.dims().empty() && state.dims()[0] == batch_),
                 "a state is {}, and the batch is {}", state.type().ToString(), batch_);
    }
    if (batched_ && statement().inputs[0].present()) GR_TRY(ReadLengths(std::move(inputs[0])));
    if (batched_) finals_.assign(states, TensorStack(flow().host, batch_, batch_));
    stacks_.assign(statement().outputs.size() - states,
                   TensorStack(flow().host, batch_ * length_, batch_ * length_));
    entry_ = time_ = 0;
    BeginEntry();
    return {};
  }

  // Keeps it with the scanned axis first, or after the batch's.
  Status AddScanned(const Tensor& tensor) {
    const size_t rank = tensor.dims().size();
    const size_t leading = batched_ ? 2 : 1;
    GR_REQUIRE(rank >= leading, "a tensor of {} cannot be scanned", ToString(tensor.dims()));
    GR_ASSIGN(const std::int64_t axis,
              NormalizeAxis(statement().node.Ints("scan_input_axes")[scanned_.size()], rank));
    Dims order = AllAxes(rank);
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    scanned_.push_back(tensor.View(tensor.layout().Transposed(order)));
    const Dims expected = DimsBetween(scanned_.front().dims(), 0, leading);
    const Dims found = DimsBetween(scanned_.back().dims(), 0, leading);
    GR_REQUIRE(found == expected, "its inputs are scanned along {} and {}", ToString(expected),
               ToString(found));
    return {};
  }

  Status ReadLengths(FlowValue value) {
    GR_ASSIGN(const Tensor lengths, AsTensor(std::move(value)));
    GR_REQUIRE(IsInteger(lengths.dtype()) && lengths.dims() == Dims{batch_},
               "sequence_lens is {}, and the batch is {}", lengths.type().ToString(), batch_);
    lengths_ = lengths.ToIntegers();
    for (const std::int64_t length : lengths_)
      GR_REQUIRE(length >= 0 && length <= length_, "a length is {}, of at most {}", length,
                 length_);
    return {};
  }

  Tensor Entry(const Tensor& tensor) const { return batched_ ? Pick(tensor, 0, entry_) : tensor; }
  std::int64_t EntryLength() const { return lengths_.empty() ? length_ : lengths_[entry_]; }

  void BeginEntry() {
    states_.clear();
    for (size_t i = 0; entry_ < batch_ && i < initial_.size(); ++i)
      states_.emplace_back(Entry(initial_[i]));
  }

  Result<std::optional<FlowValues>> Next() override {
    while (entry_ < batch_ && time_ == EntryLength()) {
      if (!batched_) return std::nullopt;
      GR_TRY(flow().run->status());
      for (size_t i = 0; i < finals_.size(); ++i)
        GR_TRY(Push(finals_[i], std::move(states_[i]), i));
      for (TensorStack& stack : stacks_) stack.PushZeros(length_ - time_);
      ++entry_;
      time_ = 0;
      BeginEntry();
    }
    if (entry_ == batch_) return std::nullopt;
    FlowValues arguments = std::move(states_);
    const Dims& reversed = statement().node.Ints("scan_input_directions");
    for (size_t i = 0; i < scanned_.size(); ++i)
      arguments.emplace_back(
          Pick(Entry(scanned_[i]), 0, reversed[i] != 0 ? EntryLength() - 1 - time_ : time_));
    return std::optional(std::move(arguments));
  }

  Status Collect(FlowValues results) override {
    const size_t states = initial_.size();
    for (size_t i = 0; i < stacks_.size(); ++i)
      GR_TRY(Push(stacks_[i], std::move(results[states + i]), states + i));
    results.resize(states);
    states_ = std::move(results);
    ++time_;
    return {};
  }

  static Status Push(TensorStack& stack, FlowValue value, size_t output) {
    const Result<Tensor> item = AsTensor(std::move(value));
    const Status pushed = item.ok() ? stack.Push(*item) : item.status();
    return pushed.ok() ? pushed : pushed.In(Format("output {}", output));
  }

  Result<FlowValues> End() override {
    FlowValues results = std::move(states_);
    for (TensorStack& stack : finals_) {
      GR_ASSIGN(Tensor stacked, std::move(stack).Take(body().output_specs[results.size()]));
      results.emplace_back(std::move(stacked));
    }
    for (size_t i = 0; i < stacks_.size(); ++i) {
      GR_ASSIGN(const Tensor stacked,
                std::move(stacks_[i]).Take(body().output_specs[results.size()]));
      GR_ASSIGN(Layout layout, OutputLayout(stacked.layout(), i));
      results.emplace_back(stacked.View(std::move(layout)));
    }
    return results;
  }

  Result<Layout> OutputLayout(Layout stacked, size_t index) const {
    if (batched_) {
      const TensorType type{DType::kUint8,
                            Concatenated({batch_, length_}, DimsBetween(stacked.dims, 1))};
      GR_TRY(type.Check());
      return Layout::Dense(type.dims);
    }
    const Node& node = statement().node;
    if (node.Ints("scan_output_directions")[index] != 0 && ElementCount(stacked.dims) > 0)
      stacked = stacked.Sliced(0, length_ - 1, length_, -1);
    GR_ASSIGN(const std::int64_t axis,
              NormalizeAxis(node.Ints("scan_output_axes")[index], stacked.rank()));
    Dims order = AllAxes(stacked.rank());
    std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
    return stacked.Transposed(order);
  }

  void Reset() override {
    initial_.clear();
    scanned_.clear();
    lengths_.clear();
    states_.clear();
    finals_.clear();
    stacks_.clear();
  }

  bool batched_ = false;
  std::vector<Tensor> initial_;
  std::vector<Tensor> scanned_;
  std::int64_t batch_ = 0;
  std::int64_t length_ = 0;
  Dims lengths_;

  std::int64_t entry_ = 0;
  std::int64_t time_ = 0;
  FlowValues states_;
  std::vector<TensorStack> finals_;  // The last states of the batch's entries.
  std::vector<TensorStack> stacks_;
};

}  // namespace

ControlActor* SpawnScanActor(Flow& flow) { return flow.Spawn<ScanActor>(); }

}  // namespace greenroom
