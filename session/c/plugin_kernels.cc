#include "session/c/plugin_kernels.h"

#include <optional>

#include "graph/kernel_ops/fused_ops.h"
#include "graph/kernel_ops/kernel_ops.h"
#include "graph/tensor/strided_copy.h"
#include "session/c/arguments.h"
#include "session/c/attribute_list.h"
#include "session/c/operand_list.h"

namespace greenroom::c {
namespace {

// Its cost is unknown. This is about that of a launch on an accelerator.
constexpr double kGuessedNanoseconds = 20'000;

// A node as the plug-in sees it.
struct Offer {
  std::string op;
  Attributes attributes;
  OperandList inputs;
  OperandList outputs;

  template <class Callee>
  auto ShowTo(const Callee& callee) const {
    const AttributeList list(attributes);
    const std::vector<DLTensor> in = inputs.Types();
    std::vector<DLTensor> out = outputs.Types();
    GrKernelRequest request{sizeof request, op.c_str(), list.first(), in.data(),
                            in.size(),      out.data(), out.size()};
    return callee(request);
  }
};

// The input that `node` only copies to its output, if that is all it does.
std::optional<size_t> CopiedInput(const Graph& graph, const Node& node) {
  if (node.op == kernel_op::kCopy) return 0;
  const std::vector<Instruction>& code = node.expression.code;
  if (node.op != kernel_op::kElementwise || code.size() != 1) return {};
  const size_t input = code[0].operands[0];
  const bool same = graph.type(node.inputs[input]) == graph.type(node.outputs[0]);
  return code[0].opcode == Opcode::kIdentity && same ? std::optional(input) : std::nullopt;
}

// Nothing for a fused node.
std::optional<Offer> MakeOffer(const PluginDevice& device, const Graph& graph, const Node& node) {
  const bool elementwise = node.op == kernel_op::kElementwise;
  if (node.expression.code.size() != (elementwise ? 1 : 0)) return {};
  if (kernel_op::IsFused(node.op)) return {};
  Offer offer{node.op, node.attributes};
  Dims sources = AllAxes(node.inputs.size());
  if (elementwise) {
    const auto& [opcode, operands, alpha, beta] = node.expression.code[0];
    offer.op = NameOf(opcode);
    offer.attributes = {{"alpha", alpha}, {"beta", beta}};
    sources.assign(operands.begin(), operands.begin() + OperandCount(opcode));
  }
  const auto add = [&](OperandList& list, size_t source, ValueId value) {
    if (!value.valid()) return list.AddLeftOut(source);
    const TensorType& type = graph.type(value);
    list.Add(source, type.dtype, Layout::Dense(type.dims), {kDLExtDev, device.id});
  };
  for (const size_t i : sources) add(offer.inputs, i, node.inputs[i]);
  for (size_t i = 0; i < node.outputs.size(); ++i) add(offer.outputs, i, node.outputs[i]);
  return offer;
}

bool Accepts(const PluginDevice& device, const Offer& offer) {
  return offer.ShowTo([&](const GrKernelRequest& request) {
    return device.table->supports(device.handle, &request) != 0;
  });
}

class PluginKernel final : public Kernel {
 public:
  PluginKernel(std::shared_ptr<const PluginDevice> device, Offer offer, void* handle)
      : device_(std::move(device)), offer_(std::move(offer)), handle_(handle) {}
  PluginKernel(const PluginKernel&) = delete;
  PluginKernel& operator=(const PluginKernel&) = delete;
  ~PluginKernel() override {
    if (device_->table->free_kernel != nullptr)
      device_->table->free_kernel(device_->handle, handle_);
  }

  Status Launch(const LaunchArgs& args) const override {
    const std::vector<DLTensor> inputs = offer_.inputs.At(args.inputs);
    const std::vector<DLTensor> outputs = offer_.outputs.At(args.outputs);
    const GrLaunch launch =
        ForeignLaunch(handle_, inputs, outputs, args.workspace, args.stream.handle());
    return CallbackStatus(device_->table->launch(device_->handle, &launch));
  }

 private:
  const std::shared_ptr<const PluginDevice> device_;
  const Offer offer_;
  void* const handle_;
};

// One plain copy if both layouts agree, and otherwise a round trip through the host.
class StandInCopy final : public Kernel {
 public:
  StandInCopy(size_t input, const TensorType& type, const Layout& from, const Layout& to)
      : input_(input), size_(type.bytes()) {
    if (from.SameStrides(to)) return;
    const auto element = static_cast<std::int64_t>(SizeOf(type.dtype));
    span_ = element;
    for (size_t axis = 0; axis < from.rank(); ++axis) {
      const std::int64_t reach = (from.dims[axis] - 1) * from.strides[axis] * element;
      span_ += std::abs(reach);
      lead_ -= std::min<std::int64_t>(reach, 0);
    }
    rearrange_.emplace(from, to, element);
  }

  Status Launch(const LaunchArgs& args) const override {
    const auto* const from = args.in<std::byte>(input_);
    if (!rearrange_) {
      if (from == args.outputs[0]) return {};
      return args.stream.Copy(args.outputs[0], from, size_, CopyDirection::kDeviceToDevice);
    }
    const auto copy = [&](void* to, const void* source, Bytes size, CopyDirection direction) {
      Status status = args.stream.Copy(to, source, size, direction);
      status.Update(Synchronize(args.stream));
      return status;
    };
    std::vector<std::byte> before(span_);
    std::vector<std::byte> after(size_.count());
    GR_TRY(copy(before.data(), from - lead_, Bytes(span_), CopyDirection::kDeviceToHost));
    rearrange_->Run(before.data() + lead_, after.data());
    return copy(args.outputs[0], after.data(), size_, CopyDirection::kHostToDevice);
  }

 private:
  const size_t input_;
  const Bytes size_;
  std::optional<StridedCopy> rearrange_;
  std::int64_t span_ = 0;  // The bytes from the input's lowest element to the end of its highest.
  std::int64_t lead_ = 0;  // Those of them before its first.
};

Result<BuiltKernel> Build(const std::shared_ptr<const PluginDevice>& device, Offer offer,
                          KernelPlan plan) {
  void* handle = nullptr;
  const char* const refusal = offer.ShowTo([&](GrKernelRequest& request) {
    const char* const message = device->table->build(device->handle, &request);
    handle = request.kernel;
    plan.workspace = Bytes(request.workspace_bytes);
    return message;
  });
  GR_TRY(CallbackStatus(refusal));
  auto kernel = std::make_unique<PluginKernel>(device, std::move(offer), handle);
  if (plan.workspace > kMaxTensorBytes)
    return Failed("the plug-in asks for a workspace of {}", plan.workspace.ToString());
  return BuiltKernel{std::move(kernel), std::move(plan)};
}

Result<BuiltKernel> BuildCopy(const std::shared_ptr<const PluginDevice>& device,
                              const KernelRequest& request, size_t input) {
  const TensorType& type = request.output();
  const Layout& from = request.layouts[input];
  const Dims order = request.node.op == kernel_op::kCopy ? request.node.Ints("order")
                                                         : request.layouts[0].MemoryOrder();
  const Layout to = Layout::DenseInOrder(type.dims, order);
  KernelPlan plan{device->table->name, request.layouts, {to}};
  plan.nanoseconds = kGuessedNanoseconds;

  Offer offer{std::string(kernel_op::kCopy)};
  offer.inputs.Add(input, type.dtype, from, {kDLExtDev, device->id});
  offer.outputs.Add(0, type.dtype, to, {kDLExtDev, device->id});
  if (!from.SameStrides(to) && Accepts(*device, offer))
    return Build(device, std::move(offer), std::move(plan));
  plan.implementation = from.SameStrides(to) ? "copy" : "copy through the host";
  return BuiltKernel{std::make_unique<StandInCopy>(input, type, from, to), std::move(plan)};
}

}  // namespace

bool PluginSupports(const PluginDevice& device, const Graph& graph, const Node& node) {
  if (CopiedInput(graph, node)) return true;
  const std::optional<Offer> offer = MakeOffer(device, graph, node);
  return offer && Accepts(device, *offer);
}

Result<BuiltKernel> BuildPluginKernel(const std::shared_ptr<const PluginDevice>& device,
                                      const KernelRequest& request) {
  if (const std::optional<size_t> input = CopiedInput(request.graph, request.node))
    return BuildCopy(device, request, *input);
  std::optional<Offer> offer = MakeOffer(*device, request.graph, request.node);
  if (!offer) return Unsupported("a plug-in has no fused kernels");
  KernelPlan plan{.implementation = device->table->name, .nanoseconds = kGuessedNanoseconds};
  for (const Layout& input : request.layouts) plan.inputs.push_back(Layout::Dense(input.dims));
  for (size_t i = 0; i < request.node.outputs.size(); ++i)
    plan.outputs.push_back(Layout::Dense(request.output(i).dims));
  return Build(device, *std::move(offer), std::move(plan));
}

}  // namespace greenroom::c
