#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "device/cuda/cudnn/backend_descriptor.h"
#include "graph/tensor/layout.h"

namespace greenroom::cuda {

// Operations for cuDNN to fuse, as plain data. An operation's result is float32 and stays inside
// the fused kernel, until it is given another type or a place among the operands.
class CudnnGraph {
 public:
  using Value = size_t;  // Also the tensor's unique id.

  struct Tensor {
    DType dtype = DType::kFloat32;
    Layout layout;
    std::optional<size_t> operand;  // Its place among the addresses of a launch.
    std::optional<float> scalar;
    std::int64_t alignment = 16;
  };

  struct Window {
    Dims pads_begin;
    Dims pads_end;
    Dims strides;
    Dims dilations;
  };
  enum class Unknown : std::uint8_t { kOutput, kInput, kWeights };

  Value Operand(size_t operand, DType dtype, Layout layout, std::int64_t alignment = 16);
  Value Scalar(float value, size_t rank);
  Value Temporary(Layout layout);
  // These two change a result, and return it.
  Value As(DType dtype, Value result);
  Value Store(Value result, size_t operand, DType dtype, Layout layout,
              std::int64_t alignment = 16);

  // The result is laid out like the largest operand.
  Value Pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Value> operands,
                  DType compute = DType::kFloat32);
  // Each element's place along `axis`.
  Value Index(Value like, std::int64_t axis);
  // These three work on the last axis or two.
  Value Reduce(cudnnReduceTensorOp_t reduction, Value x);
  Value MatMul(Value a, Value b);
  Value Transpose(Value x);
  // Computes one of the three, which is a temporary, from the others.
  void Convolve(Unknown unknown, Value input, Value weights, Value output, const Window& window);

  const std::vector<Tensor>& tensors() const { return tensors_; }

  // Equal for equal graphs. Without sizes, it is equal for those that one compiled kernel serves.
  std::string Key(bool with_sizes) const;

  // The operation graph comes last, after all that it is made of. `settings` are its own.
  Result<std::vector<BackendDescriptor>> Describe(Gpu& gpu, std::vector<Setting> settings) const;

 private:
  struct Operation {
    cudnnBackendDescriptorType_t kind;
    std::vector<std::pair<cudnnBackendAttributeName_t, Value>> tensors;
    std::vector<Setting> settings;
    // Most kinds keep their parameters in a descriptor of their own.
    std::vector<Setting> parameters;
    cudnnBackendDescriptorType_t parameters_kind = CUDNN_BACKEND_POINTWISE_DESCRIPTOR;
    cudnnBackendAttributeName_t parameters_name = CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR;
  };

  Value Add(Tensor tensor);

  std::vector<Tensor> tensors_;
  std::vector<Operation> operations_;
};

}  // namespace greenroom::cuda
