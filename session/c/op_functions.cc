#include "session/c/attribute_list.h"
#include "session/c/boundary.h"

struct GrTensor {
  greenroom::OpTensor tensor;
};

namespace greenroom::c {
namespace {

// The caller's tensor, once it is certain that we have taken it.
struct Taken {
  Taken() = default;
  Taken(const Taken&) = delete;
  Taken& operator=(const Taken&) = delete;
  ~Taken() {
    if (tensor != nullptr && tensor->deleter != nullptr) tensor->deleter(tensor);
  }

  DLManagedTensorVersioned* tensor = nullptr;
};

struct OpCall {
  const char* name;
  std::vector<OpTensor> inputs;
  Attributes attributes;
  OpOptions options;
};

// Calls `make`, which gives a tensor for each of `outputs`.
template <class Make>
GrStatus* CallOp(GrEngine* engine, const GrOp* op, GrTensor* const* inputs, size_t input_count,
                 GrTensor** outputs, size_t output_count, const Make& make) {
  return Call([&]() -> Status {
    // The arrays may be the same, so the inputs are read first.
    const Result<std::span<GrTensor* const>> operands = Array(inputs, input_count, "inputs");
    OpCall call{.options = {.outputs = output_count}};
    if (operands.ok()) {
      call.inputs.reserve(input_count);
      for (const GrTensor* const input : *operands)
        call.inputs.push_back(input == nullptr ? OpTensor() : input->tensor);
    }
    GR_ASSIGN(const auto results, Cleared(outputs, output_count, "outputs"));
    GR_TRY(operands.status());
    GR_NOT_NULL(engine);
    GR_NOT_NULL(op);
    GR_ASSIGN(const GrOp known, ReadStruct(op, "GrOp"));
    if (known.custom != nullptr)
      return Unsupported("to run a custom op alone, list it in GrEngineOptions and give its name");
    if (known.name == nullptr) return InvalidArgument("the op has no name");
    call.name = known.name;
    if (known.device != nullptr) call.options.device = known.device;
    GR_ASSIGN(call.attributes, ReadAttributes(known.attributes));

    GR_ASSIGN(std::vector<OpTensor> tensors, make(engine->engine, call));
    std::vector<std::unique_ptr<GrTensor>> handles(results.size());
    for (size_t i = 0; i < results.size(); ++i)
      handles[i] = std::make_unique<GrTensor>(std::move(tensors[i]));
    for (size_t i = 0; i < results.size(); ++i) results[i] = handles[i].release();
    return {};
  });
}

}  // namespace

extern "C" {

GrStatus* GrTensorCreate(DLManagedTensorVersioned* tensor, GrTensor** created) {
  return Call([&]() -> Status {
    GR_CLEAR(created);
    GR_NOT_NULL(tensor);
    if (tensor->version.major != DLPACK_MAJOR_VERSION) {
      return Unsupported("the tensor is of DLPack {}, and this library reads {}",
                         tensor->version.major, DLPACK_MAJOR_VERSION);
    }
    const DLTensor& given = tensor->dl_tensor;
    if (!OnHost(given) && given.device.device_type != kDLCUDA)
      return Unsupported("the tensor must be on the host or on a CUDA device");
    const std::string device = OnHost(given) ? "cpu" : Format("cuda:{}", given.device.device_id);
    const auto owner = std::make_shared<Taken>();
    GR_ASSIGN(Tensor lent, Borrow(given, owner));
    *created = new GrTensor{OpTensor(std::move(lent), device)};
    owner->tensor = tensor;
    return {};
  });
}

void GrTensorFree(GrTensor* tensor) { delete tensor; }

GrStatus* GrTensorGetType(const GrTensor* tensor, DLTensor* type) {
  return Call([&]() -> Status {
    GR_NOT_NULL(type);
    GR_NOT_NULL(tensor);
    const OpTensor& known = tensor->tensor;
    *type = Describe(known.dtype(), known.dims(), nullptr, DeviceOf(known.device()));
    return {};
  });
}

GrStatus* GrTensorRead(const GrTensor* tensor, DLManagedTensorVersioned** values) {
  return Call([&]() -> Status {
    GR_CLEAR(values);
    GR_NOT_NULL(tensor);
    GR_ASSIGN(Tensor read, tensor->tensor.Read());
    *values = Export(std::move(read)).release();
    return {};
  });
}

GrStatus* GrTensorView(const GrTensor* tensor, DLManagedTensorVersioned** view) {
  return Call([&]() -> Status {
    GR_CLEAR(view);
    GR_NOT_NULL(tensor);
    GR_ASSIGN(Tensor own, tensor->tensor.View());
    *view = Export(std::move(own), DeviceOf(tensor->tensor.device())).release();
    return {};
  });
}

GrStatus* GrEngineRunOp(GrEngine* engine, const GrOp* op, GrTensor* const* inputs,
                        size_t input_count, GrTensor** outputs, size_t output_count) {
  const auto run = [](const Engine& on, OpCall& call) {
    return on.RunOp(call.name, std::move(call.inputs), call.attributes, call.options);
  };
  return CallOp(engine, op, inputs, input_count, outputs, output_count, run);
}

GrStatus* GrEngineBuildOp(GrEngine* engine, const GrOp* op, GrTensor* const* inputs,
                          size_t input_count, GrTensor** outputs, size_t output_count) {
  const auto build = [](const Engine& on, OpCall& call) -> Result<std::vector<OpTensor>> {
    std::string device = call.options.device;
    for (const OpTensor& input : call.inputs) {
      if (device.empty() && input.given() && DeviceOf(input.device()).device_type != kDLCPU)
        device = input.device();
    }
    GR_ASSIGN(const std::vector<TensorType> types,
              on.BuildOp(call.name, std::move(call.inputs), call.attributes, call.options));
    std::vector<OpTensor> tensors;
    for (const auto& [dtype, dims] : types) {
      tensors.emplace_back(Tensor(dtype, Layout::Dense(dims), nullptr),
                           device.empty() ? "cpu" : device);
    }
    return tensors;
  };
  return CallOp(engine, op, inputs, input_count, outputs, output_count, build);
}

GrStatus* GrEngineDrainOps(GrEngine* engine) {
  return Call([&]() -> Status {
    GR_NOT_NULL(engine);
    return engine->engine.DrainOps();
  });
}

}  // extern "C"
}  // namespace greenroom::c
