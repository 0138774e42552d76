// RNN, GRU and LSTM: one product for the inputs of all steps, then a kernel that takes the steps.

#include <strings.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <string>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/signal_ops.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

enum RecurrenceInput : std::uint8_t {
  kX,
  kW,
  kR,
  kGateBiases,
  kSequenceLengths,
  kFirstH,
  kFirstC,
  kPeepholes
};

struct ActivationInfo {
  const char* name;
  Activation activation;
  int parameters = 0;  // Whether it takes an alpha, or a beta too.
  float alpha = 0;
  float beta = 0;
};

constexpr ActivationInfo kActivations[] = {
    {"Relu", Activation::kRelu},
    {"Tanh", Activation::kTanh},
    {"Sigmoid", Activation::kSigmoid},
    {"Affine", Activation::kAffine, 2, 1, 0},
    {"LeakyRelu", Activation::kLeakyRelu, 1, 0.01F},
    {"ThresholdedRelu", Activation::kThresholdedRelu, 1, 1},
    {"ScaledTanh", Activation::kScaledTanh, 2, 1, 1},
    {"HardSigmoid", Activation::kHardSigmoid, 2, 0.2F, 0.5F},
    {"Elu", Activation::kElu, 1, 1},
    {"Softsign", Activation::kSoftsign},
    {"Softplus", Activation::kSoftplus},
};

// A list of strings is one attribute, with commas between them.
Result<Attributes> ReadActivations(OpContext& op, const std::string& usual, size_t directions) {
  const std::string list = op.String("activations", directions == 1 ? usual : usual + "," + usual);
  std::vector<std::string> names;
  for (const auto name : std::views::split(list, ',')) names.emplace_back(name.begin(), name.end());
  const size_t needed = directions * (1 + static_cast<size_t>(std::ranges::count(usual, ',')));
  // RNN's schema has two by default, whatever the direction.
  if (needed == 1 && names.size() == 2) names.pop_back();
  GR_REQUIRE(names.size() == needed, "it has {} activations and needs {}", names.size(), needed);

  using Floats = std::vector<float>;
  const Floats given[] = {op.Find<Floats>("activation_alpha").value_or(Floats()),
                          op.Find<Floats>("activation_beta").value_or(Floats())};
  size_t taken[] = {0, 0};
  Dims activations;
  Floats parameters[2];
  for (const std::string& name : names) {
    const auto* const info = std::ranges::find_if(kActivations, [&](const ActivationInfo& known) {
      return strcasecmp(known.name, name.c_str()) == 0;
    });
    GR_REQUIRE(info != std::end(kActivations), "{} is not an activation", Quoted(name));
    activations.push_back(static_cast<std::int64_t>(info->activation));
    for (int i = 0; i < 2; ++i) {
      const bool takes = i < info->parameters && taken[i] < given[i].size();
      const float otherwise = i == 0 ? info->alpha : info->beta;
      parameters[i].push_back(takes ? given[i][taken[i]++] : otherwise);
    }
  }
  return Attributes{
      {"activations", activations}, {"alphas", parameters[0]}, {"betas", parameters[1]}};
}

struct Sizes {
  bool batch_first = false;
  Dim steps;
  Dim batch;
  std::int64_t directions = 1;
  std::int64_t hidden = 0;
  std::int64_t width = 0;  // Of all the gates.
};

Result<Sizes> ReadRecurrenceSizes(OpContext& op, std::int64_t gates, std::int64_t directions) {
  GR_TRY(op.RequireFloat());
  const Shape x = op.dims(kX);
  GR_REQUIRE(x.size() == 3 && op.dims(kR).size() == 3, "X is {} and R is {}, and both need rank 3",
             ToString(x), ToString(op.dims(kR)));
  const std::int64_t layout = op.Int("layout", 0);
  GR_REQUIRE(layout == 0 || layout == 1, "layout is {}", layout);
  const std::int64_t hidden = op.dims(kR)[2].Fix();
  GR_REQUIRE(op.Int("hidden_size", hidden) == hidden, "hidden_size is {} and R is {}",
             op.Int("hidden_size", hidden), ToString(op.dims(kR)));
  const Sizes sizes{layout == 1, x[layout], x[1 - layout], directions, hidden, gates * hidden};
  const Shape state = sizes.batch_first ? Shape{sizes.batch, directions, hidden}
                                        : Shape{directions, sizes.batch, hidden};
  const std::pair<const char*, Shape> expected[] = {{"X", x},
                                                    {"W", {directions, sizes.width, x[2]}},
                                                    {"R", {directions, sizes.width, hidden}},
                                                    {"B", {directions, 2 * sizes.width}},
                                                    {"sequence_lens", {sizes.batch}},
                                                    {"initial_h", state},
                                                    {"initial_c", state},
                                                    {"P", {directions, 3 * hidden}}};
  for (size_t i = 0; i < op.inputs().size(); ++i) {
    const bool integers = i == kSequenceLengths && IsInteger(op.dtype(i));
    const SymbolicType type{
        integers ? op.dtype(i) : (i == kSequenceLengths ? DType::kInt32 : op.dtype(kX)),
        expected[i].second};
    GR_REQUIRE(!op.has(i) || op.type(i) == type, "{} is {}, and must be {}", expected[i].first,
               op.type(i).ToString(), type.ToString());
  }
  return sizes;
}

// The kernel's first and last inputs.
std::pair<ValueId, ValueId> ProjectInputs(OpContext& op, const Sizes& sizes, Cell cell) {
  Emitter& emit = op.emit();
  const std::int64_t columns = sizes.directions * sizes.width;
  const auto in = [&](size_t i) { return emit.Unrounded(op.in(i)); };
  const ValueId x = sizes.batch_first ? emit.Transpose(in(kX), {1, 0, 2}) : in(kX);
  const ValueId w = emit.Transpose(emit.Reshape(in(kW), {columns, op.dims(kX)[2]}), {1, 0});
  ValueId projected = op.Op("MatMul", {x, w});
  ValueId extra = op.has(kPeepholes) ? in(kPeepholes) : ValueId();
  if (op.has(kGateBiases)) {
    const ValueId biases = in(kGateBiases);
    ValueId recurrent = emit.Slice(biases, 1, sizes.width, sizes.width);
    if (cell == Cell::kGruLinearBeforeReset) {
      extra = emit.Slice(recurrent, 1, 2 * sizes.hidden, sizes.hidden);
      recurrent = op.Op(
          "Concat", {emit.Slice(recurrent, 1, 0, 2 * sizes.hidden), emit.Fill(0, emit.type(extra))},
          {{"axis", 1}});
    }
    const ValueId bias = op.Op("Add", {emit.Slice(biases, 1, 0, sizes.width), recurrent});
    projected = op.Op("Add", {projected, emit.Reshape(bias, {columns})});
  }
  return {emit.Reshape(projected, {sizes.steps, sizes.batch, sizes.directions, sizes.width}),
          extra};
}

Status Recur(OpContext& op, Cell cell, std::int64_t gates, const std::string& usual_activations) {
  const std::string direction = op.String("direction", "forward");
  GR_REQUIRE(direction == "forward" || direction == "reverse" || direction == "bidirectional",
             "direction is {}", Quoted(direction));
  GR_ASSIGN(const Sizes sizes,
            ReadRecurrenceSizes(op, gates, direction == "bidirectional" ? 2 : 1));
  GR_ASSIGN(Attributes attributes,
            ReadActivations(op, usual_activations, static_cast<size_t>(sizes.directions)));
  const float clip = op.Float("clip", std::numeric_limits<float>::infinity());
  GR_REQUIRE(clip > 0, "clip is {}, and must be positive", clip);
  attributes["clip"] = clip;
  attributes["cell"] = static_cast<std::int64_t>(cell);
  attributes["reverse"] = static_cast<std::int64_t>(direction != "forward");

  Emitter& emit = op.emit();
  const auto [projected, extra] = ProjectInputs(op, sizes, cell);
  const SymbolicType state{emit.dtype(projected), {sizes.directions, sizes.batch, sizes.hidden}};
  const auto swapped = [&](ValueId x) {
    return sizes.batch_first ? emit.Transpose(x, {1, 0, 2}) : x;
  };
  const auto first = [&](size_t i) {
    return op.has(i) ? swapped(emit.Unrounded(op.in(i))) : emit.Fill(0, state);
  };
  const bool is_lstm = cell == Cell::kLstm || cell == Cell::kLstmCoupled;
  std::vector<SymbolicType> types(is_lstm ? 3 : 2, state);
  types[0].dims = {sizes.steps, sizes.batch, sizes.directions, sizes.hidden};
  std::vector<ValueId> outputs(types.size());
  if (sizes.steps == 0) {
    for (size_t i = 0; i < types.size(); ++i) outputs[i] = emit.Fill(0, types[i]);
  } else {
    const ValueId lengths =
        op.has(kSequenceLengths) ? emit.Cast(op.in(kSequenceLengths), DType::kInt64) : ValueId();
    outputs = emit.Kernels(kernel_op::kRecurrence,
                           {projected, emit.Unrounded(op.in(kR)), first(kFirstH),
                            is_lstm ? first(kFirstC) : ValueId(), lengths, extra},
                           std::move(attributes), types);
  }
  for (ValueId& output : outputs) output = emit.Cast(output, op.dtype(kX));
  outputs[0] = emit.Transpose(outputs[0], sizes.batch_first ? Dims{1, 0, 2, 3} : Dims{0, 2, 1, 3});
  for (size_t i = 1; i < outputs.size(); ++i) outputs[i] = swapped(outputs[i]);
  return op.Return(outputs);
}

Status Rnn(OpContext& op) { return Recur(op, Cell::kPlain, 1, "Tanh"); }

Status Gru(OpContext& op) {
  const bool linear = op.Int("linear_before_reset", 0) != 0;
  return Recur(op, linear ? Cell::kGruLinearBeforeReset : Cell::kGru, 3, "Sigmoid,Tanh");
}

Status Lstm(OpContext& op) {
  const bool coupled = op.Int("input_forget", 0) != 0;
  return Recur(op, coupled ? Cell::kLstmCoupled : Cell::kLstm, 4, "Sigmoid,Tanh,Tanh");
}

}  // namespace

std::vector<OpDef> RecurrentOps() {
  return {{"RNN", 3, 6, Rnn}, {"GRU", 3, 6, Gru}, {"LSTM", 3, 8, Lstm}};
}

}  // namespace greenroom
