#include "graph/gradients/gradient_sums.h"

#include <algorithm>

namespace greenroom {

GradientSums::GradientSums(OpContext& op, std::span<const ValueId> sources)
    : op_(op), wanted_(op.emit().graph().values.size()), sums_(wanted_.size()) {
  for (const ValueId source : sources) wanted_[source] = true;
  for (const Node& node : op.emit().graph().nodes) {
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return Wants(input); })) continue;
    for (const ValueId output : node.outputs) wanted_[output] = IsFloat(op.emit().dtype(output));
  }
}

void GradientSums::Add(ValueId value, ValueId gradient) {
  ValueId& sum = sums_[value];
  sum = sum.valid() ? op_.Op("Add", {sum, gradient}) : gradient;
}

ValueId GradientSums::Total(ValueId value) {
  if (auto entry = parts_.extract(value)) {
    std::vector<Part>& parts = entry.mapped();
    std::ranges::stable_sort(
        parts, {}, [](const Part& part) { return std::pair(part.axis, part.start.hint()); });
    while (!parts.empty()) parts = AddJoined(value, parts);
  }
  return sums_[value];
}

std::vector<GradientSums::Part> GradientSums::AddJoined(ValueId value,
                                                        const std::vector<Part>& parts) {
  Emitter& emit = op_.emit();
  const SymbolicType whole = emit.type(value);
  const size_t axis = parts.front().axis;
  std::vector<ValueId> pieces;
  std::vector<Part> others;
  Dim end = 0;
  const auto fill_up_to = [&](Dim start) {
    SymbolicType gap = whole;
    gap.dims[axis] = start - end;
    if (!KnownEqual(gap.dims[axis], 0)) pieces.push_back(emit.Fill(0, gap));
  };
  for (const Part& part : parts) {
    if (!pieces.empty() && (part.axis != axis || !KnownAtLeast(part.start, end))) {
      others.push_back(part);
      continue;
    }
    fill_up_to(part.start);
    pieces.push_back(part.gradient);
    end = part.start + emit.dims(part.gradient)[axis];
  }
  fill_up_to(whole.dims[axis]);
  const ValueId joined = op_.Op("Concat", pieces, {{"axis", static_cast<std::int64_t>(axis)}});
  Add(value, emit.Reshape(joined, whole.dims));
  return others;
}

}  // namespace greenroom
