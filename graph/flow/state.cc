#include "graph/flow/state.h"

#include <algorithm>

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

// Such a cache would hold only a window. As state it holds all tokens, and the window hides the
// rest.
constexpr const char* kSlidingCache = "sliding_window_cache";

// The ops that return an input of theirs with more tokens.
struct Cache {
  std::string op;
  size_t input;
  size_t output;
  size_t axis;
};

std::optional<size_t> GrowingAxis(const Node& node, ValueId past, ValueId present, size_t rank) {
  if (node.op == "Concat" && !node.inputs.empty() && node.inputs[0] == past) {
    const auto found = node.attributes.find("axis");
    const auto* const given =
        found != node.attributes.end() ? std::get_if<std::int64_t>(&found->second) : nullptr;
    const Result<std::int64_t> axis = NormalizeAxis(given != nullptr ? *given : 0, rank);
    return axis.ok() ? std::optional<size_t>(*axis) : std::nullopt;
  }
  const Cache caches[] = {
      {"Attention", 4, 1, 2},
      {"Attention", 5, 2, 2},
      {MicrosoftOpName("Attention"), 4, 1, 3},
      {MicrosoftOpName("MultiHeadAttention"), 6, 1, 2},
      {MicrosoftOpName("MultiHeadAttention"), 7, 2, 2},
      {MicrosoftOpName("GroupQueryAttention"), 3, 1, 2},
      {MicrosoftOpName("GroupQueryAttention"), 4, 2, 2},
  };
  for (const auto& [op, input, output, axis] : caches) {
    if (node.op == op && node.def == FindOp(op) && input < node.inputs.size() &&
        output < node.outputs.size() && node.inputs[input] == past &&
        node.outputs[output] == present && axis < rank)
      return axis;
  }
  return std::nullopt;
}

template <class List>
void MoveToFront(List& list, size_t axis, typename List::value_type first) {
  if (list.empty()) return;
  std::rotate(list.begin(), list.begin() + axis, list.begin() + axis + 1);
  list.insert(list.begin(), std::move(first));
}

void AddView(Graph& graph, const char* op, Attributes attributes, ValueId from, ValueId to) {
  graph.nodes.Add({.name = graph.values[to].name,
                   .op = op,
                   .inputs = {from},
                   .outputs = {to},
                   .attributes = std::move(attributes),
                   .def = FindOp(op),
                   .opset = kNewestOpset});
}

}  // namespace

Result<std::vector<StateLink>> LinkState(const Graph& model, const std::vector<InputSpec>& inputs,
                                         const std::map<std::string, std::string>& names) {
  const IdVector<ValueId, NodeId> producers = model.Producers();
  std::vector<StateLink> links;
  for (const auto& [from, to] : names) {
    const auto output = std::ranges::find(model.outputs, from, &Graph::Output::name);
    const auto input = std::ranges::find(inputs, to, &InputSpec::name);
    GR_REQUIRE(output != model.outputs.end(), "there is no output {} to keep as state",
               Quoted(from));
    GR_REQUIRE(input != inputs.end(), "there is no input {} for the state {}", Quoted(to),
               Quoted(from));
    GR_REQUIRE(input->has_rank && !input->is_sequence && !input->key_dtype &&
                   input->dtype != DType::kString,
               "input {} is state, so it must be a tensor of numbers with a declared shape",
               Quoted(to));
    StateLink link{static_cast<size_t>(output - model.outputs.begin()),
                   static_cast<size_t>(input - inputs.begin())};
    GR_REQUIRE(std::ranges::count(links, link.input, &StateLink::input) == 0,
               "two outputs feed the input {}", Quoted(to));
    if (const NodeId producer = producers[output->value]; producer.valid() && !input->is_optional) {
      const std::optional<size_t> axis = GrowingAxis(
          model.nodes[producer], model.inputs[link.input], output->value, input->dims.size());
      if (axis && input->dims[*axis] == InputSpec::kUnknown) link.growing_axis = axis;
    }
    links.push_back(link);
  }
  std::ranges::sort(links, {}, &StateLink::input);
  return links;
}

Graph WithoutPasts(Graph model, const std::vector<StateLink>& links) {
  const IdVector<ValueId, NodeId> producers = model.Producers();
  for (const auto& [output, input, axis] : links) {
    if (!axis) continue;
    Node& producer = model.nodes[producers[model.outputs[output].value]];
    producer.attributes.erase(kSlidingCache);
    if (producer.op == "Concat" && producer.inputs.size() > 1)
      producer.inputs.erase(producer.inputs.begin());
  }
  return model;
}

void PutGrowingAxesFirst(Graph& model, const std::vector<StateLink>& links) {
  const IdVector<ValueId, NodeId> producers = model.Producers();
  const Attributes first_axis = {{"axes", Dims{0}}};
  for (const auto& [output, input, axis] : links) {
    if (!axis) continue;
    InputSpec& spec = model.input_specs[input];
    Dims there = AllAxes(spec.dims.size());
    Dims back = there;
    std::rotate(there.begin(), there.begin() + *axis, there.begin() + *axis + 1);
    std::rotate(back.begin(), back.begin() + 1, back.begin() + *axis + 1);
    MoveToFront(spec.dims, *axis, 1);
    MoveToFront(spec.dim_names, *axis, "");
    MoveToFront(spec.ranges, *axis, {});

    const ValueId past =
        std::exchange(model.inputs[input], model.values.Add({spec.name, ValueKind::kInput}));
    model.values[past].kind = ValueKind::kComputed;
    const ValueId squeezed = model.AddComputed(spec.name);
    AddView(model, "Squeeze", first_axis, model.inputs[input], squeezed);
    AddView(model, "Transpose", {{"perm", back}}, squeezed, past);

    auto& [name, value] = model.outputs[output];
    Node& producer = model.nodes[producers[value]];
    if (producer.op == MicrosoftOpName("GroupQueryAttention"))
      producer.attributes["tokens_first"] = std::int64_t{1};
    producer.attributes.erase(kSlidingCache);
    const ValueId turned = model.AddComputed(name);
    AddView(model, "Transpose", {{"perm", there}}, value, turned);
    value = model.AddComputed(name);
    AddView(model, "Unsqueeze", first_axis, turned, value);
    if (!model.output_specs.empty()) model.output_specs[output] = spec;
  }
}

}  // namespace greenroom
