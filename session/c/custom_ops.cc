#include "session/c/custom_ops.h"

#include <array>
#include <mutex>

#include "session/c/arguments.h"
#include "session/c/attribute_list.h"
#include "session/c/dlpack_tensors.h"
#include "session/c/operand_list.h"

namespace greenroom::c {
namespace {

static_assert(GR_MAX_RANK == kMaxRank);
constexpr std::uint32_t kMostOutputs = 65'536;

// What one call of the host's `build` made.
struct HostsKernel {
  explicit HostsKernel(const GrCustomOp& of) : op(of) {}
  HostsKernel(const HostsKernel&) = delete;
  HostsKernel& operator=(const HostsKernel&) = delete;
  ~HostsKernel() {
    if (built && op.free_kernel != nullptr) op.free_kernel(op.user, handle);
  }

  const GrCustomOp op;  // Its strings are gone.
  bool built = false;
  void* handle = nullptr;
  OperandList inputs;
  OperandList outputs;
};

// Behind GrLaunch::pool. A task's exception must not pass through the host's C code, so it waits
// here for the launch to end.
struct Pool {
  static void ParallelFor(void* self, std::int64_t count, void (*task)(void*, std::int64_t),
                          void* user) {
    Pool& pool = *static_cast<Pool*>(self);
    Status status = CatchExceptions([&] {
      if (task == nullptr) return Failed("the task of parallel_for is null");
      return pool.launch.ParallelFor(count, [&](std::int64_t index) { task(user, index); });
    });
    if (status.ok()) return;
    const std::scoped_lock lock(pool.mutex);
    pool.failure.Update(std::move(status));
  }

  const CustomLaunch& launch;
  std::mutex mutex;
  Status failure;
};

Status Launch(const HostsKernel& kernel, const CustomLaunch& launch) {
  const std::vector<DLTensor> inputs = kernel.inputs.At(launch.inputs);
  const std::vector<DLTensor> outputs = kernel.outputs.At(launch.outputs);
  Pool pool{launch};
  GrLaunch arguments =
      ForeignLaunch(kernel.handle, inputs, outputs, launch.workspace, launch.stream);
  arguments.threads = launch.threads();
  arguments.pool = &pool;
  arguments.parallel_for = Pool::ParallelFor;
  GR_TRY(CallbackStatus(kernel.op.launch(kernel.op.user, &arguments)));
  return pool.failure;
}

// What GrKernelRequest::constants points to.
struct Constants {
  Status Add(const Tensor* constant) {
    pointers.push_back(nullptr);
    if (constant == nullptr) return {};
    GR_ASSIGN(Tensor dense, constant->Dense());
    pointers.back() = &held.emplace_back(Export(std::move(dense)))->dl_tensor;
    return {};
  }

  std::vector<Exported> held;
  std::vector<const DLTensor*> pointers;
};

Result<CustomKernel> Prepare(const GrCustomOp& op, const std::string& name, DLDevice device,
                             const CustomInputs& types, const Attributes& attributes) {
  const auto kernel = std::make_shared<HostsKernel>(op);
  Constants constants;
  for (size_t i = 0; i < types.size(); ++i) {
    kernel->inputs.Add(i, types[i].dtype, Layout::Dense(types[i].dims), device);
    GR_TRY(constants.Add(types.constant(i)));
  }
  const std::vector<DLTensor> inputs = kernel->inputs.Types();
  std::vector<std::array<std::int64_t, kMaxRank>> shapes(std::max(op.output_count, 1U));
  std::vector<DLTensor> outputs;
  for (auto& shape : shapes) outputs.push_back({.device = device, .shape = shape.data()});
  const AttributeList list(attributes);
  GrKernelRequest request{sizeof request, name.c_str(),   list.first(),  inputs.data(),
                          inputs.size(),  outputs.data(), outputs.size()};
  request.constants = constants.pointers.data();
  if (const char* const refusal = op.build(op.user, &request))
    return InvalidArgument("{}", Printable(refusal));
  kernel->built = true;
  kernel->handle = request.kernel;

  CustomKernel result{.workspace = Bytes(request.workspace_bytes)};
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Result<TensorType> type = DeclaredType(outputs[i]);
    GR_TRY((type.ok() ? type->Check() : type.status()).In(Format("the custom op's output {}", i)));
    result.outputs.push_back(*type);
    kernel->outputs.Add(i, type->dtype, Layout::Dense(type->dims), device);
  }
  result.launch = [kernel](const CustomLaunch& launch) { return Launch(*kernel, launch); };
  return result;
}

Result<CustomOp> Convert(const GrCustomOp& op) {
  if (op.name == nullptr || op.build == nullptr || op.launch == nullptr)
    return InvalidArgument("a custom op needs a name, a build function and a launch function");
  if (op.output_count > kMostOutputs)
    return InvalidArgument("a custom op has {} outputs, more than {}", op.output_count,
                           kMostOutputs);
  CustomOp converted{.name = op.name, .has_side_effects = op.has_side_effects != 0};
  if (op.backend != nullptr) converted.backend = op.backend;
  if (op.has_static_inputs != 0) converted.first_static_input = op.first_static_input;
  converted.prepare = [op, name = converted.name, device = DeviceOf(converted.backend)](
                          const CustomInputs& types, const Attributes& attributes) {
    return Prepare(op, name, device, types, attributes);
  };
  if (op.gradient == nullptr) return converted;
  GR_ASSIGN(GrCustomOp backward, ReadStruct(op.gradient, "GrCustomOp"));
  backward.gradient = nullptr;
  Result<CustomOp> gradient = Convert(backward);
  GR_TRY(gradient.status().In("the gradient of " + Quoted(converted.name)));
  converted.gradient = std::make_shared<CustomOp>(*std::move(gradient));
  return converted;
}

}  // namespace

Result<CustomOp> ReadCustomOp(const GrCustomOp* op) {
  GR_ASSIGN(const GrCustomOp known, ReadStruct(op, "GrCustomOp"));
  return Convert(known);
}

Result<std::vector<CustomOp>> ReadCustomOps(const GrCustomOp* first) {
  GR_ASSIGN(const std::vector<GrCustomOp> items, ReadList(first, "GrCustomOp"));
  std::vector<CustomOp> ops;
  for (const GrCustomOp& item : items) {
    GR_ASSIGN(ops.emplace_back(), Convert(item));
  }
  return ops;
}

}  // namespace greenroom::c
