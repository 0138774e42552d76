#include "graph/graph_builder.h"
#include "session/c/boundary.h"
#include "session/c/builder_handle.h"

namespace greenroom::c {
namespace {

Result<Optimizer> ReadOptimizer(const GrOptimizer* given) {
  GR_ASSIGN(const GrOptimizer known, ReadStruct(given, "GrOptimizer"));
  const std::string_view kind = known.kind == nullptr ? "adamw" : known.kind;
  if (kind != "adamw" && kind != "sgd")
    return InvalidArgument("the optimizer is {}, and must be adamw or sgd", Quoted(kind));
  Optimizer optimizer{.kind = kind == "sgd" ? Optimizer::Kind::kSgd : Optimizer::Kind::kAdamW,
                      .weight_decay = known.weight_decay,
                      .decay_only_matrices = known.decay_only_matrices != 0,
                      .momentum = known.momentum,
                      .max_gradient_norm = known.max_gradient_norm,
                      .accumulation_steps = std::max(known.accumulation_steps, 1U)};
  if (known.betas != nullptr) {
    optimizer.beta1 = known.betas[0];
    optimizer.beta2 = known.betas[1];
  }
  if (known.epsilon != 0) optimizer.epsilon = known.epsilon;
  return optimizer;
}

}  // namespace

extern "C" {

GrStatus* GrModelVisitWeights(const GrModel* model, void (*visit)(void* user, const char* name),
                              void* user) {
  return Call([&]() -> Status {
    GR_NOT_NULL(model);
    GR_NOT_NULL(visit);
    for (const std::string& name : WeightNames(model->model)) visit(user, name.c_str());
    return {};
  });
}

GrStatus* GrBuilderImport(const GrModel* model, const char* const* variables, size_t count,
                          int training_mode, GrBuilder** builder) {
  return Call([&]() -> Status {
    GR_CLEAR(builder);
    GR_NOT_NULL(model);
    ImportOptions options{.training_mode = training_mode != 0};
    GR_ASSIGN(options.variables, Strings(variables, count, "variables"));
    GR_ASSIGN(GraphBuilder imported, GraphBuilder::Import(model->model, options));
    *builder = new GrBuilder{.builder = std::move(imported)};
    return {};
  });
}

GrStatus* GrBuilderFind(GrBuilder* builder, const char* name, GrValue* value) {
  return Call([&]() -> Status {
    GR_CLEAR(value);
    GR_NOT_NULL(builder);
    GR_NOT_NULL(name);
    GR_ASSIGN(const GrBuilder::Ref found, builder->builder.Find(name));
    *value = builder->Add(found);
    return {};
  });
}

GrStatus* GrBuilderReplace(GrBuilder* builder, GrValue value, GrValue replacement) {
  return Call([&]() -> Status {
    GR_NOT_NULL(builder);
    GR_ASSIGN(const GrBuilder::Ref from, builder->Find(value));
    GR_ASSIGN(const GrBuilder::Ref to, builder->Find(replacement));
    builder->builder.Replace(from, to);
    return {};
  });
}

GrStatus* GrBuilderMinimize(GrBuilder* builder, GrValue loss, const GrValue* weights, size_t count,
                            GrValue learning_rate, const GrOptimizer* optimizer,
                            GrValue* gradient_norm) {
  return Call([&]() -> Status {
    if (gradient_norm != nullptr) *gradient_norm = 0;
    GR_NOT_NULL(builder);
    GR_ASSIGN(const Optimizer known, ReadOptimizer(optimizer));
    GR_ASSIGN(const GrBuilder::Ref goal, builder->Find(loss));
    GR_ASSIGN(const GrBuilder::Ref rate, builder->Find(learning_rate));
    GR_ASSIGN(const auto values, Array(weights, count, "weights"));
    std::vector<GrBuilder::Ref> refs;
    for (const GrValue value : values) {
      GR_ASSIGN(refs.emplace_back(), builder->Find(value));
    }
    GR_ASSIGN(const GrBuilder::Ref norm, builder->builder.Minimize(goal, refs, rate, known));
    GR_TRY(builder->builder.TypeOf(norm).status());
    if (gradient_norm != nullptr) *gradient_norm = builder->Add(norm);
    return {};
  });
}

}  // extern "C"
}  // namespace greenroom::c
