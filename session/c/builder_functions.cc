#include "graph/graph_builder.h"
#include "graph/tensor/copy_elements.h"
#include "session/c/attribute_list.h"
#include "session/c/boundary.h"
#include "session/c/builder_handle.h"
#include "session/c/custom_ops.h"

namespace greenroom::c {
namespace {

// A large one goes into `pages`, from where a compilation can move it to a file.
Result<Tensor> CopyOf(const DLTensor* tensor, WeightPages& pages) {
  GR_NOT_NULL(tensor);
  GR_ASSIGN(const Tensor lent, BorrowFromHost(*tensor));
  const Bytes size = lent.type().bytes();
  std::shared_ptr<void> block =
      size < Bytes::KiB(64) ? nullptr : pages.Allocate(size, Bytes::MiB(64));
  if (block == nullptr) return lent.Clone();
  Tensor copy(lent.dtype(), Layout::Dense(lent.dims()), std::move(block));
  CopyElements(copy, lent);
  return copy;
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
    return builder.TryCustom(custom, inputs, outputs, std::move(attributes), name);
  }
  if (op.name == nullptr) return InvalidArgument("the op has no name");
  return builder.TryOp(op.name, inputs, outputs, std::move(attributes), name);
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
    GR_ASSIGN(Tensor copy, CopyOf(tensor, builder->pages));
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
    GR_ASSIGN(Tensor copy, CopyOf(initial, builder->pages));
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

GrStatus* GrBuilderGetType(GrBuilder* builder, GrValue value, DLTensor* type) {
  return Call([&]() -> Status {
    GR_CLEAR(type);  // NOLINT(bugprone-invalid-enum-default-initialization): it has no device yet.
    GR_NOT_NULL(builder);
    GR_ASSIGN(const GrBuilder::Ref ref, builder->Find(value));
    GR_ASSIGN(const InputSpec spec, builder->builder.TypeOf(ref));
    *type = Describe(spec.dtype, *builder->shapes.insert(spec.dims).first, nullptr, kHost);
    const bool is_tensor = !spec.is_sequence && !spec.is_optional && !spec.key_dtype;
    if (!spec.has_rank || !is_tensor) type->ndim = -1;
    if (!spec.has_dtype || !is_tensor) type->dtype = {};
    return {};
  });
}

GrStatus* GrBuilderSetProperty(GrBuilder* builder, const char* key, const char* value) {
  return Call([&]() -> Status {
    GR_NOT_NULL(builder);
    GR_NOT_NULL(key);
    GR_NOT_NULL(value);
    builder->builder.metadata().properties[key] = value;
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
