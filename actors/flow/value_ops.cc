#include "actors/flow/value_ops.h"

#include <algorithm>

#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

class ValueOp {
 public:
  ValueOp(const Statement& statement, FlowValues inputs, const HostTensors& host)
      : statement_(statement), node_(statement.node), inputs_(std::move(inputs)), host_(host) {}

  Result<FlowValue> Run() {
    const std::string& op = node_.op;
    if (op == "SequenceEmpty" || op == "SequenceConstruct") return Construct();
    if (op == "SplitToSequence") return Split();
    inputs_.resize(std::max<size_t>(inputs_.size(), 1));
    const bool has_element = inputs_[0].index() != 0;
    if (op == "OptionalHasElement") return Tensor::Scalar(has_element ? 1 : 0, DType::kBool);
    GR_REQUIRE(has_element || op != "OptionalGetElement", "the optional is empty");
    if (op.starts_with("Optional")) return std::move(inputs_[0]);

    GR_ASSIGN(SharedSequence sequence, Input(0, AsSequence));
    if (op == "SequenceLength")
      return Tensor::Scalar(static_cast<double>(sequence->size()), DType::kInt64);
    if (op == "ConcatFromSequence") return Concat(*sequence);
    const bool inserts = op == "SequenceInsert";
    GR_ASSIGN(const size_t position, Position(inserts ? 2 : 1, *sequence, inserts));
    if (op == "SequenceAt") return (*sequence)[position];
    if (sequence.use_count() > 1) sequence = std::make_shared<Sequence>(*sequence);
    if (inserts) {
      GR_ASSIGN(Tensor tensor, Input(1, AsTensor));
      GR_TRY(Insert(*sequence, position, std::move(tensor)));
    } else {
      sequence->erase(sequence->begin() + static_cast<std::ptrdiff_t>(position));
    }
    return sequence;
  }

 private:
  bool Has(size_t i) const { return i < inputs_.size() && statement_.inputs[i].present(); }

  template <class Convert>
  std::invoke_result_t<Convert, FlowValue> Input(size_t i, Convert convert) {
    auto converted = convert(std::move(inputs_[i]));
    if (!converted.ok()) return converted.status().In(Format("input {}", i));
    return converted;
  }

  // Input `i`, which is by default the last position.
  Result<size_t> Position(size_t i, const Sequence& sequence, bool may_be_end) {
    const std::int64_t size = std::ssize(sequence);
    const std::int64_t last = may_be_end ? size : size - 1;
    GR_ASSIGN(const std::int64_t position, Has(i) ? Input(i, AsInteger) : last);
    GR_REQUIRE(position >= -size && position <= last,
               "position {} is out of range for a sequence of {}", position, size);
    return static_cast<size_t>(position < 0 ? position + size : position);
  }

  Result<FlowValue> Construct() {
    auto sequence = std::make_shared<Sequence>();
    for (size_t i = 0; i < inputs_.size(); ++i) {
      GR_ASSIGN(Tensor tensor, Input(i, AsTensor));
      GR_TRY(Insert(*sequence, i, std::move(tensor)));
    }
    return sequence;
  }

  Result<Dims> PartSizes(std::int64_t total) {
    std::int64_t each = 1;
    if (Has(1)) {
      GR_ASSIGN(const Tensor split, Input(1, AsTensor));
      GR_REQUIRE(IsInteger(split.dtype()) && split.dims().size() <= 1 &&
                     split.size() <= std::int64_t{kMaxSequenceLength},
                 "split must be a size or a list of at most {}, not {}", kMaxSequenceLength,
                 split.type().ToString());
      if (!split.dims().empty()) return split.ToIntegers();
      each = split.ToIntegers()[0];
      GR_REQUIRE(each > 0, "split is {}", each);
    }
    GR_REQUIRE(total / each <= std::int64_t{kMaxSequenceLength},
               "it makes more than the limit of {} tensors", kMaxSequenceLength);
    Dims sizes(total / each, each);
    if (total % each > 0) sizes.push_back(total % each);
    return sizes;
  }

  // The parts are views.
  Result<FlowValue> Split() {
    GR_ASSIGN(const Tensor whole, Input(0, AsTensor));
    GR_ASSIGN(const std::int64_t axis, NormalizeAxis(node_.Int("axis"), whole.dims().size()));
    const std::int64_t total = whole.dims()[axis];
    GR_ASSIGN(const Dims sizes, PartSizes(total));
    const bool drops_axis = !Has(1) && node_.Int("keepdims") == 0;
    auto parts = std::make_shared<Sequence>();
    std::int64_t start = 0;
    for (const std::int64_t size : sizes) {
      GR_REQUIRE(size >= 0 && size <= total - start, "the parts do not add up to {}", total);
      parts->push_back(drops_axis ? Pick(whole, axis, start)
                                  : whole.View(whole.layout().Sliced(
                                        axis, whole.size() > 0 && size > 0 ? start : 0, size, 1)));
      start += size;
    }
    GR_REQUIRE(start == total, "the parts do not add up to {}", total);
    return parts;
  }

  Result<FlowValue> Concat(const Sequence& parts) const {
    GR_REQUIRE(!parts.empty(), "the sequence is empty");
    const bool stacks = node_.Int("new_axis") != 0;
    const TensorType first = parts.front().type();
    GR_ASSIGN(const std::int64_t axis,
              NormalizeAxis(node_.Int("axis"), first.dims.size() + (stacks ? 1 : 0)));
    TensorType joined = first;
    if (stacks) joined.dims.insert(joined.dims.begin() + axis, 0);
    joined.dims[axis] = 0;
    for (const Tensor& part : parts) {
      TensorType alike = part.type();
      const bool extends = !stacks && alike.dims.size() == first.dims.size();
      joined.dims[axis] += extends ? std::exchange(alike.dims[axis], first.dims[axis]) : 1;
      GR_REQUIRE(alike == first, "{} cannot be joined to {} along axis {}", part.type().ToString(),
                 first.ToString(), axis);
      GR_TRY(joined.Check());
    }
    GR_ASSIGN(Tensor result, host_.Allocate(joined));
    for (std::int64_t start = 0; const Tensor& part : parts) {
      const std::int64_t size = stacks ? 1 : part.dims()[axis];
      CopyElements(stacks ? Pick(result, axis, start)
                          : result.View(result.layout().Sliced(axis, start, size, 1)),
                   part);
      start += size;
    }
    return result;
  }

  const Statement& statement_;
  const Node& node_;
  FlowValues inputs_;
  const HostTensors& host_;
};

Result<FlowValues> RunOnHost(const Node& node, const FlowValues& inputs) {
  std::vector<RunValue> arguments(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (std::holds_alternative<DeviceTensor>(inputs[i])) {
      GR_ASSIGN(arguments[i], AsTensor(inputs[i]));
    }
    if (const auto* const tensor = std::get_if<Tensor>(&inputs[i])) arguments[i] = *tensor;
    if (const auto* const list = std::get_if<SharedSequence>(&inputs[i])) arguments[i] = **list;
  }
  GR_ASSIGN(std::vector<RunValue> outputs, node.def->on_host(node.attributes, arguments));
  FlowValues results(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (auto* const tensor = std::get_if<Tensor>(&outputs[i])) results[i] = std::move(*tensor);
    if (auto* const list = std::get_if<Sequence>(&outputs[i]))
      results[i] = std::make_shared<Sequence>(std::move(*list));
  }
  return results;
}

}  // namespace

Result<FlowValues> RunValueOp(const Statement& statement, FlowValues inputs,
                              const HostTensors& host) {
  if (statement.node.def->on_host) return RunOnHost(statement.node, inputs);
  FlowValues results(1);
  GR_ASSIGN(results[0], ValueOp(statement, std::move(inputs), host).Run());
  return results;
}

}  // namespace greenroom
