#include "device/cuda/cudnn/cudnn_graph.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/text.h"

namespace greenroom::cuda {
namespace {

Setting Type(cudnnBackendAttributeName_t name, DType dtype = DType::kFloat32) {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  if (dtype == DType::kFloat16) type = CUDNN_DATA_HALF;
  if (dtype == DType::kBFloat16) type = CUDNN_DATA_BFLOAT16;
  if (dtype == DType::kInt32) type = CUDNN_DATA_INT32;
  if (dtype == DType::kBool) type = CUDNN_DATA_BOOLEAN;
  return Setting::One(name, CUDNN_TYPE_DATA_TYPE, type);
}

Setting Integers(cudnnBackendAttributeName_t name, const Dims& values) {
  return Setting::List(name, CUDNN_TYPE_INT64, values);
}

std::vector<Setting> SettingsOf(const CudnnGraph::Tensor& tensor, size_t id) {
  return {
      Type(CUDNN_ATTR_TENSOR_DATA_TYPE, tensor.dtype),
      Integers(CUDNN_ATTR_TENSOR_DIMENSIONS, tensor.layout.dims),
      Integers(CUDNN_ATTR_TENSOR_STRIDES, tensor.layout.strides),
      Integers(CUDNN_ATTR_TENSOR_UNIQUE_ID, {static_cast<std::int64_t>(id)}),
      Integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {tensor.alignment}),
      Setting::One(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN,
                   !tensor.operand && !tensor.scalar),
      Setting::One(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, tensor.scalar.has_value())};
}

}  // namespace

CudnnGraph::Value CudnnGraph::Add(Tensor tensor) {
  tensors_.push_back(std::move(tensor));
  return tensors_.size() - 1;
}

CudnnGraph::Value CudnnGraph::Operand(size_t operand, DType dtype, Layout layout,
                                      std::int64_t alignment) {
  return Add({dtype, std::move(layout), operand, std::nullopt, alignment});
}

CudnnGraph::Value CudnnGraph::Scalar(float value, size_t rank) {
  return Add({.layout = Layout::Dense(Dims(rank, 1)), .scalar = value, .alignment = sizeof(float)});
}

CudnnGraph::Value CudnnGraph::Temporary(Layout layout) {
  return Add({.layout = std::move(layout)});
}

CudnnGraph::Value CudnnGraph::As(DType dtype, Value result) {
  tensors_[result].dtype = dtype;
  return result;
}

CudnnGraph::Value CudnnGraph::Store(Value result, size_t operand, DType dtype, Layout layout,
                                    std::int64_t alignment) {
  tensors_[result] = {dtype, std::move(layout), operand, std::nullopt, alignment};
  return result;
}

CudnnGraph::Value CudnnGraph::Pointwise(cudnnPointwiseMode_t mode,
                                        std::initializer_list<Value> operands, DType compute) {
  constexpr std::array kPlaces = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                  CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                  CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  const Value largest = std::ranges::max(
      operands, {}, [&](Value operand) { return ElementCount(tensors_[operand].layout.dims); });
  const Value result = Temporary(tensors_[largest].layout);
  Operation operation{
      .kind = CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
      .tensors = {{CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result}},
      .parameters = {Setting::One(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode),
                     Type(CUDNN_ATTR_POINTWISE_MATH_PREC, compute)}};
  for (size_t i = 0; const Value operand : operands)
    operation.tensors.emplace_back(kPlaces.at(i++), operand);
  operations_.push_back(std::move(operation));
  return result;
}

CudnnGraph::Value CudnnGraph::Index(Value like, std::int64_t axis) {
  const Value result = As(DType::kInt32, Pointwise(CUDNN_POINTWISE_GEN_INDEX, {like}));
  operations_.back().parameters.push_back(Integers(CUDNN_ATTR_POINTWISE_AXIS, {axis}));
  return result;
}

CudnnGraph::Value CudnnGraph::Reduce(cudnnReduceTensorOp_t reduction, Value x) {
  Dims dims = tensors_[x].layout.dims;
  dims.back() = 1;
  const Value result = Temporary(Layout::Dense(dims));
  operations_.push_back(
      {.kind = CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
       .tensors = {{CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x},
                   {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result}},
       .parameters = {Type(CUDNN_ATTR_REDUCTION_COMP_TYPE),
                      Setting::One(CUDNN_ATTR_REDUCTION_OPERATOR,
                                   CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, reduction)},
       .parameters_kind = CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
       .parameters_name = CUDNN_ATTR_OPERATION_REDUCTION_DESC});
  return result;
}

CudnnGraph::Value CudnnGraph::MatMul(Value a, Value b) {
  Dims dims = tensors_[a].layout.dims;
  dims.back() = tensors_[b].layout.dims.back();
  const Value result = Temporary(Layout::Dense(dims));
  operations_.push_back({.kind = CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                         .tensors = {{CUDNN_ATTR_OPERATION_MATMUL_ADESC, a},
                                     {CUDNN_ATTR_OPERATION_MATMUL_BDESC, b},
                                     {CUDNN_ATTR_OPERATION_MATMUL_CDESC, result}},
                         .parameters = {Type(CUDNN_ATTR_MATMUL_COMP_TYPE)},
                         .parameters_kind = CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                         .parameters_name = CUDNN_ATTR_OPERATION_MATMUL_DESC});
  return result;
}

CudnnGraph::Value CudnnGraph::Transpose(Value x) {
  Dims axes = AllAxes(tensors_[x].layout.rank());
  std::swap(axes[axes.size() - 2], axes.back());
  const Value result = Temporary(tensors_[x].layout.Transposed(axes));
  operations_.push_back({.kind = CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                         .tensors = {{CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x},
                                     {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result}}});
  return result;
}

void CudnnGraph::Convolve(Unknown unknown, Value input, Value weights, Value output,
                          const Window& window) {
  struct Names {
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t input, weights, output, parameters, alpha, beta;
  };
#define GR_NAMES(kind, prefix, input, weights, output)                                       \
  Names {                                                                                    \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, prefix##input, prefix##weights, \
        prefix##output, prefix##CONV_DESC, prefix##ALPHA, prefix##BETA                       \
  }
  constexpr std::array kNames = {
      GR_NAMES(FORWARD, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y),
      GR_NAMES(BACKWARD_DATA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
      GR_NAMES(BACKWARD_FILTER, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY)};
#undef GR_NAMES
  const Names& names = kNames[static_cast<size_t>(unknown)];
  operations_.push_back(
      {.kind = names.kind,
       .tensors = {{names.input, input}, {names.weights, weights}, {names.output, output}},
       .settings = {Setting::One(names.alpha, CUDNN_TYPE_DOUBLE, 1.0),
                    Setting::One(names.beta, CUDNN_TYPE_DOUBLE, 0.0)},
       .parameters = {Type(CUDNN_ATTR_CONVOLUTION_COMP_TYPE),
                      Setting::One(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                                   CUDNN_CROSS_CORRELATION),
                      Integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {std::ssize(window.strides)}),
                      Integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.pads_begin),
                      Integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.pads_end),
                      Integers(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilations),
                      Integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.strides)},
       .parameters_kind = CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
       .parameters_name = names.parameters});
}

std::string CudnnGraph::Key(bool with_sizes) const {
  std::string key;
  for (const auto& [dtype, layout, operand, scalar, alignment] : tensors_) {
    key += Format("{} {} {} {} ", NameOf(dtype), operand ? std::to_string(*operand) : "-",
                  scalar ? std::to_string(std::bit_cast<std::uint32_t>(*scalar)) : "-", alignment);
    if (with_sizes) key += ToString(layout.dims) + ToString(layout.strides);
  }
  for (const Operation& operation : operations_) {
    key += Format("\n{} ", static_cast<int>(operation.kind));
    for (const auto& [name, value] : operation.tensors) key += Format("{} ", value);
    for (const Setting& setting : operation.parameters) key += setting.bytes;
  }
  return key;
}

Result<std::vector<BackendDescriptor>> CudnnGraph::Describe(Gpu& gpu,
                                                            std::vector<Setting> settings) const {
  std::vector<BackendDescriptor> made;
  const auto make = [&](cudnnBackendDescriptorType_t kind,
                        const std::vector<Setting>& own) -> Status {
    GR_ASSIGN(BackendDescriptor descriptor, BackendDescriptor::Make(gpu, kind, own));
    made.push_back(std::move(descriptor));
    return {};
  };
  for (size_t id = 0; id < tensors_.size(); ++id)
    GR_TRY(make(CUDNN_BACKEND_TENSOR_DESCRIPTOR, SettingsOf(tensors_[id], id)));
  std::vector<cudnnBackendDescriptor_t> operations;
  for (const Operation& operation : operations_) {
    std::vector<Setting> own = operation.settings;
    for (const auto& [name, value] : operation.tensors) own.push_back(made[value].As(name));
    if (!operation.parameters.empty()) {
      GR_TRY(make(operation.parameters_kind, operation.parameters));
      own.push_back(made.back().As(operation.parameters_name));
    }
    GR_TRY(make(operation.kind, own));
    operations.push_back(made.back().get());
  }
  settings.push_back(
      Setting::List(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations));
  GR_TRY(make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, settings));
  return made;
}

}  // namespace greenroom::cuda
