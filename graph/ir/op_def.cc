#include "graph/ir/op_def.h"

#include <map>

#include "graph/ir/op_context.h"
#include "graph/ops/families.h"

namespace greenroom {
namespace {

using OpTable = std::map<std::string, std::shared_ptr<const OpDef>, std::less<>>;

// Immutable, and never destroyed, so that it outlives threads that run during exit.
const OpTable& Table() {
  static const OpTable* const kTable = [] {
    auto* table = new OpTable;
    for (const auto family :
         {ElementwiseOps,   FlowOps,      CastOps,           QuantizeOps,   QuantizedMatMulOps,
          ViewOps,          GeneratorOps, IndexOps,          ResizeOps,     ImageOps,
          SamplingOps,      SelectionOps, ReduceOps,         MatrixOps,     WindowOps,
          NormalizationOps, ScatterOps,   TrainingOps,       CollectiveOps, EinsumOps,
          RecurrentOps,     SignalOps,    RandomOps,         PositionOps,   NgramOps,
          AttentionOps,     StreamingOps, StringOps,         FeatureOps,    MapOps,
          LinearModelOps,   TreeOps,      FusedOps,          SkipNormOps,   MultiHeadOps,
          DecoderOps,       QLinearOps,   BlockQuantizedOps, GradientOps,   LossOps}) {
      for (const OpDef& def : family()) table->emplace(def.name, std::make_shared<OpDef>(def));
    }
    return table;
  }();
  return *kTable;
}

}  // namespace

std::pair<std::shared_ptr<const OpDef>, std::shared_ptr<const OpDef>> SplitAtMeasure(
    const OpDef& def) {
  auto first = std::make_shared<OpDef>(def);
  first->lower = std::exchange(first->measure, nullptr);
  first->kind = OpDef::Kind::kOpaque;
  auto second = std::make_shared<OpDef>(OpDef{.name = def.name,
                                              .required_inputs = def.required_inputs,
                                              .max_inputs = def.max_inputs + def.measures,
                                              .lower =
                                                  [lower = def.lower](OpContext& op) {
                                                    op.ReadAllAttributes();
                                                    return lower(op);
                                                  },
                                              .first_static_input = def.max_inputs,
                                              .end_static_input = def.max_inputs + 1});
  return {std::move(first), std::move(second)};
}

std::shared_ptr<const OpDef> FindOp(std::string_view name) {
  const auto found = Table().find(name);
  return found == Table().end() ? nullptr : found->second;
}

std::vector<std::string> BuiltInOpNames() {
  std::vector<std::string> names;
  for (const auto& [name, def] : Table()) names.push_back(name);
  return names;
}

}  // namespace greenroom
