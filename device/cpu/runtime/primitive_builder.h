#pragma once

#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "device/cpu/runtime/kernels.h"

namespace greenroom::cpu {

// float32 memory in `layout`, whose strides are positive.
dnnl::memory::desc Describe(const Layout& layout);
// float32 memory in whichever format a primitive prefers.
dnnl::memory::desc AnyFormat(const Dims& dims);
// float32 activations with 1 to 3 spatial axes, channels last.
dnnl::memory::desc DescribeChannelsLast(const Dims& dims);
// oneDNN counts the gaps in a dilated window, and ONNX the steps.
Dims Gaps(Dims dilations);

// Makes a kernel of one oneDNN primitive. While it lives, the primitives that this thread creates
// are made for the kernel's thread count. oneDNN's exceptions pass through it.
class PrimitiveBuilder {
 public:
  PrimitiveBuilder(const KernelRequest& request, const Context& context, double nanoseconds);
  PrimitiveBuilder(const PrimitiveBuilder&) = delete;
  PrimitiveBuilder& operator=(const PrimitiveBuilder&) = delete;
  ~PrimitiveBuilder();

  const dnnl::engine& engine() const;
  const dnnl::primitive_attr& attributes() const { return attributes_; }

  // Each binds one argument of the primitive, and asks the scheduler for `layout`.
  void Read(int argument, size_t input, Layout layout, const dnnl::memory::desc& memory);
  void Write(int argument, Layout layout, const dnnl::memory::desc& memory);

  // Adds the node's epilogue to attributes(), or runs it after the primitive. Its operands lie as
  // the output does.
  void AddEpilogue(const Layout& layout, const dnnl::memory::desc& memory);

  // Binds input 1, which `arrange` views as oneDNN's weights, in the format `packed`. Constant
  // weights are packed once, and others on each launch.
  using Arrange = std::function<Layout(const Layout&)>;
  void ReadWeights(Arrange arrange, const dnnl::memory::desc& packed);

  Result<BuiltKernel> Finish(const dnnl::primitive_desc& primitive);

 private:
  class PrimitiveKernel;

  const KernelRequest& request_;
  const Context& context_;
  std::unique_ptr<PrimitiveKernel> kernel_;
  KernelPlan plan_;
  dnnl::primitive_attr attributes_;
};

}  // namespace greenroom::cpu
