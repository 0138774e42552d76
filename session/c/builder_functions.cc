#include "graph/graph_builder.h"
#include "session/c/attribute_list.h"
#include "session/c/boundary.h"
#include "session/c/builder_handle.h"
#include "session/c/custom_ops.h"

namespace greenroom::c {
namespace {

Result<Tensor> CopyOf(const DLTensor* tensor) {
  GR_NOT_NULL(tensor);
  GR_ASSIGN(const Tensor lent, BorrowFromHost(*tensor));
  return lent.Clone();
}

Result<std::vector<GrBuilder::Ref>> AddNode(GraphBuilder& builder, const GrOp& op,
                                            const std::vector<GrBuilder::Ref>& inputs,
                                            size_t outputs) {
  if (op.device != nullptr) return InvalidArgument("only a single op names its device");
  if (outputs < 1 || outputs > OpOptions::kMostOutputs)
    return InvalidArgument("an op has from 1 to {} outputs", OpOptions::kMostOutputs);
  GR_ASSIGN(Attributes attributes, ReadAttributes(op.attributes));
  const std::string name = op.node_name == nullptr ? "" : op.node_name;
  if (op.custom != nullptr) {
    GR_ASSIGN(const CustomOp custom, ReadCustomOp(op.custom));
    return builder.Custom(custom, inputs, outputs, std::move(attributes), name);
  }
  if (op.name == nullptr) return InvalidArgument("the op has no name");
  return builder.OpWithOutputs(op.name, inputs, outputs, std::move(attributes), name);
}

}  // namespace

extern "C" {

GrStatus* GrBuilderCreate(GrBuilder** builder) {
  return Call([&]() -> Status {
    GR_CLEAR(builder);
    *builder = new GrBuilder;
    return {};
  });
}

void GrBuilderFree(GrBuilder* builder) { delete builder; }

GrStatus* GrBuilderInput(GrBuilder* builder, const char* name, const DLTensor* type,
                         GrValue* value) {
  return Call([&]() -> Status {
    GR_CLEAR(value);
    GR_NOT_NULL(builder);
    GR_NOT_NULL(name);
    GR_NOT_NULL(type);
    GR_ASSIGN(TensorType declared, DeclaredType(*type));
    *value = builder->Add(builder->builder.Input(name, declared.dtype, std::move(declared.dims)));
    return {};
  });
}

GrStatus* GrBuilderConstant(GrBuilder* builder, const DLTensor* tensor, GrValue* value) {
  return Call([&]() -> Status {
    GR_CLEAR(value);
    GR_NOT_NULL(builder);
    GR_ASSIGN(Tensor copy, CopyOf(tensor));
    *value = builder->Add(builder->builder.Constant(std::move(copy)));
    return {};
  });
}

GrStatus* GrBuilderVariable(GrBuilder* builder, const char* name, const DLTensor* initial,
                            GrValue* value) {
  return Call([&]() -> Status {
    GR_CLEAR(value);
    GR_NOT_NULL(builder);
    GR_NOT_NULL(name);
    GR_ASSIGN(Tensor copy, CopyOf(initial));
    *value = builder->Add(builder->builder.Variable(name, std::move(copy)));
    return {};
  });
}

GrStatus* GrBuilderOp(GrBuilder* builder, const GrOp* op, const GrValue* inputs, size_t input_count,
                      GrValue* outputs, size_t output_count) {
  return Call([&]() -> Status {
    GR_NOT_NULL(builder);
    GR_NOT_NULL(op);
    GR_ASSIGN(const GrOp known, ReadStruct(op, "GrOp"));
    GR_ASSIGN(const auto values, Array(inputs, input_count, "inputs"));
    GR_ASSIGN(const auto results, Array(outputs, output_count, "outputs"));
    std::vector<GrBuilder::Ref> refs;
    for (const GrValue value : values) {
      GR_ASSIGN(refs.emplace_back(), builder->Find(value));
    }
    GR_ASSIGN(refs, AddNode(builder->builder, known, refs, results.size()));
    for (size_t i = 0; i < results.size(); ++i) results[i] = builder->Add(refs[i]);
    return {};
  });
}

GrStatus* GrBuilderOutput(GrBuilder* builder, const char* name, GrValue value) {
  return Call([&]() -> Status {
    GR_NOT_NULL(builder);
    GR_NOT_NULL(name);
    GR_ASSIGN(const GrBuilder::Ref ref, builder->Find(value));
    builder->builder.Output(name, ref);
    return {};
  });
}

GrStatus* GrBuilderBuild(const GrBuilder* builder, GrModel** model) {
  return Call([&]() -> Status {
    GR_CLEAR(model);
    GR_NOT_NULL(builder);
    GR_ASSIGN(Model built, builder->builder.Build());
    *model = new GrModel{std::move(built)};
    return {};
  });
}

}  // extern "C"
}  // namespace greenroom::c
