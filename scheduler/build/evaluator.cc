#include "scheduler/build/evaluator.h"

#include <cstring>

#include "base/errors.h"
#include "graph/tensor/strided_copy.h"

namespace greenroom {
namespace {

Result<Tensor> RawBytes(Bytes size) {
  return Tensor::Allocate({DType::kUint8, {static_cast<std::int64_t>(size.count())}});
}

// `constant` as the kernel wants its `i`-th input.
Result<Tensor> Prepared(const BuiltKernel& built, size_t i, const Tensor& constant) {
  for (const Packing& packing : built.plan.packings) {
    if (packing.input != i) continue;
    GR_ASSIGN(Tensor packed, RawBytes(packing.size));
    GR_TRY(built.kernel->Pack(i, constant, packed.data()));
    return packed;
  }
  const Layout& wanted = built.plan.inputs[i];
  if (wanted.SameStrides(constant.layout())) return constant;
  GR_ASSIGN(const Tensor copy, Tensor::Allocate(constant.type()));
  StridedCopy({constant.dims(), constant.layout().strides}, wanted, SizeOf(constant.dtype()))
      .Run(constant.data(), copy.data());
  return copy.View(wanted);
}

Result<std::vector<Tensor>> Evaluate(Device& host, Stream& stream, const Graph& graph,
                                     const Node& node) {
  if (!host.Supports(graph, node)) return Unsupported("the host has no kernel for it");
  KernelRequest request{graph, node};
  for (const ValueId input : node.inputs) {
    const Tensor* const data = graph.constant(input);
    request.layouts.push_back(data != nullptr ? Layout{data->dims(), data->layout().strides}
                                              : Layout());
  }
  GR_ASSIGN(const BuiltKernel built, host.BuildKernel(request));

  std::vector<Tensor> held(node.inputs.size());
  std::vector<void*> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!request.has(i)) continue;
    GR_ASSIGN(held[i], Prepared(built, i, *request.constant(i)));
    inputs[i] = held[i].data();
  }
  GR_ASSIGN(const Tensor workspace, RawBytes(built.plan.workspace));
  std::vector<Tensor> outputs;
  std::vector<void*> targets;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    GR_ASSIGN(const Tensor output, Tensor::Allocate(request.output(i)));
    outputs.push_back(output.View(built.plan.outputs[i]));
    targets.push_back(output.data());
  }
  for (const size_t i : built.plan.accumulators)
    std::memset(targets[i], 0, request.output(i).bytes().count());
  GR_TRY(built.kernel->Launch({stream, inputs, targets, workspace.data()}));
  if (!stream.synchronous()) GR_TRY(Synchronize(stream));
  for (Tensor& output : outputs) {
    if (output.dtype() != DType::kString) continue;
    GR_ASSIGN(output, output.Clone());  // Its elements point into the inputs.
  }
  return outputs;
}

}  // namespace

Result<Evaluator> MakeEvaluator(Device& host) {
  GR_ASSIGN(const std::shared_ptr<Stream> stream, host.CreateStream());
  return Evaluator([&host, stream](const Graph& graph, const Node& node) {
    return Evaluate(host, *stream, graph, node);
  });
}

}  // namespace greenroom
