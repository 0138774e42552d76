#include "tests/emulated_cuda/cudnn_descriptor.h"

#include <algorithm>
#include <set>

namespace greenroom::cuda::emulated {
namespace {

constexpr cudnnStatus_t kBad = CUDNN_STATUS_BAD_PARAM;

GraphTensor ReadTensor(const Descriptor& d) {
  GraphTensor tensor{
      .id = d.Integers(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0],
      .type = d.List<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE)[0],
      .sizes = d.Integers(CUDNN_ATTR_TENSOR_DIMENSIONS),
      .strides = d.Integers(CUDNN_ATTR_TENSOR_STRIDES),
      .alignment = d.Integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0],
      .is_virtual = d.Flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL),
      .by_value = d.Flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE)};
  Require(tensor.sizes.size() == tensor.strides.size() && tensor.sizes.size() <= CUDNN_DIM_MAX &&
              std::ranges::min(tensor.sizes) > 0 && std::ranges::min(tensor.strides) > 0,
          kBad, "a tensor has up to 8 sizes and as many strides, all positive");
  Require(!tensor.by_value || (!tensor.is_virtual && std::ranges::max(tensor.sizes) == 1), kBad,
          "only a scalar that is not virtual is passed by value");
  return tensor;
}

void RequireFloat32(const Descriptor& d, cudnnBackendAttributeName_t name) {
  Require(d.List<cudnnDataType_t>(name, CUDNN_TYPE_DATA_TYPE)[0] == CUDNN_DATA_FLOAT,
          CUDNN_STATUS_NOT_SUPPORTED, "only sums in float32 are emulated");
}

void ReadWindow(const Descriptor& d, GraphOperation& op) {
  RequireFloat32(d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
  op.pads_begin = d.Integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  op.pads_end = d.Integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
  op.strides = d.Integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  op.dilations = d.Integers(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  Require(d.Integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS)[0] == std::ssize(op.strides) &&
              d.List<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE)[0] ==
                  CUDNN_CROSS_CORRELATION,
          kBad, "only a cross-correlation with a stride for each dimension is emulated");
}

// Nothing for another kind of descriptor.
OperationGraph ReadOperation(const Descriptor& d) {
  GraphOperation op{.kind = d.kind};
  const auto tensor = [&](cudnnBackendAttributeName_t name) {
    return d.Child(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR).tensor;
  };
#define GR_CONVOLUTION(kind, prefix, first, second, result)                           \
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR:                       \
    op.inputs = {tensor(prefix##first), tensor(prefix##second)};                      \
    op.output = tensor(prefix##result);                                               \
    ReadWindow(d.Child(prefix##CONV_DESC, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR), op); \
    break;
  switch (d.kind) {
    GR_CONVOLUTION(FORWARD, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y)
    GR_CONVOLUTION(BACKWARD_DATA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DY, W, DX)
    GR_CONVOLUTION(BACKWARD_FILTER, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, DY, X, DW)
#undef GR_CONVOLUTION
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: {
      const Descriptor& own =
          d.Child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
      op.mode = own.List<int>(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE)[0];
      if (op.mode == CUDNN_POINTWISE_GEN_INDEX)
        op.axis = own.Integers(CUDNN_ATTR_POINTWISE_AXIS)[0];
      for (const auto name :
           {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_TDESC}) {
        if (op.inputs.empty() || d.Has(name)) op.inputs.push_back(tensor(name));
      }
      op.output = tensor(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
      break;
    }
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      RequireFloat32(d.Child(CUDNN_ATTR_OPERATION_MATMUL_DESC, CUDNN_BACKEND_MATMUL_DESCRIPTOR),
                     CUDNN_ATTR_MATMUL_COMP_TYPE);
      op.inputs = {tensor(CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                   tensor(CUDNN_ATTR_OPERATION_MATMUL_BDESC)};
      op.output = tensor(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
      break;
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      op.mode =
          d.Child(CUDNN_ATTR_OPERATION_REDUCTION_DESC, CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
              .List<int>(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE)[0];
      op.inputs = {tensor(CUDNN_ATTR_OPERATION_REDUCTION_XDESC)};
      op.output = tensor(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
      break;
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      op.inputs = {tensor(CUDNN_ATTR_OPERATION_RESHAPE_XDESC)};
      op.output = tensor(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
      break;
    default:
      return {};
  }
  CheckOperation(op);
  return {op};
}

OperationGraph ReadGraph(const Descriptor& d) {
  OperationGraph graph;
  std::set<std::int64_t> made;
  for (const auto& operation :
       d.Get(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR).descriptors) {
    Require(operation->graph.size() == 1, kBad, "a graph is made of operations");
    const GraphOperation& op = graph.emplace_back(operation->graph[0]);
    for (const GraphTensor& input : op.inputs)
      Require(!input.is_virtual || made.contains(input.id), kBad, "a virtual tensor has no source");
    Require(made.insert(op.output.id).second, kBad, "two results have one id");
  }
  return graph;
}

}  // namespace

const Descriptor::Attribute& Descriptor::Get(cudnnBackendAttributeName_t name,
                                             cudnnBackendAttributeType_t type) const {
  const auto found = attributes.find(name);
  Require(found != attributes.end() && found->second.type == type, kBad,
          "a required attribute is not set, or has another type");
  return found->second;
}

const Descriptor& Descriptor::Child(cudnnBackendAttributeName_t name,
                                    cudnnBackendDescriptorType_t of) const {
  const Descriptor& child = *Get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR).descriptors[0];
  Require(child.kind == of, kBad, "an attribute has a descriptor of another kind");
  return child;
}

void Descriptor::Finalize() {
  if (kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
    tensor = ReadTensor(*this);
  } else if (kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    graph = ReadGraph(*this);
    resizes = Flag(CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED);
  } else if (kind != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    graph = ReadOperation(*this);
  }
  finalized = true;
}

}  // namespace greenroom::cuda::emulated
