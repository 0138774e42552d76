// NVIDIA's own NVRTC and cuDNN compile what we give them, for an A100 and an H100. Nothing runs.

#include <dlfcn.h>

#include <catch2/generators/catch_generators.hpp>

#include "device/cuda/chain_compiler.h"
#include "device/cuda/kernels/chain_source.h"
#include "device/cuda/loader.h"
#include "tests/cuda/emulated_gpus.h"

namespace greenroom::cuda {
namespace {

using enum DType;
using test::Ok;

const Api& Real() {
  static const Api kReal = [] {
    REQUIRE(dlopen("tests/cuda/libcuda.so.1", RTLD_NOW | RTLD_GLOBAL) != nullptr);
    Api api;
    Ok(LoadMathLibraries(api));
    return api;
  }();
  return kReal;
}

TEST_CASE("NVRTC compiles every opcode, and every conversion") {
  const int architecture = GENERATE(80, 90);
  const std::vector<DType> types = {kFloat32, kFloat64, kFloat16, kBFloat16, kBool,
                                    kInt8,    kUint16,  kInt32,   kUint64};
  for (const DType compute : {kFloat32, kFloat64, kInt64, kUint64}) {
    Expression all{compute, types.size()};
#define GR_ADD(name, operands, formula)                                                          \
  if (CanCompile({compute, 3, {{Opcode::k##name}}})) {                                           \
    const auto last = static_cast<std::uint8_t>(all.registers() - 1);                            \
    all.code.push_back({Opcode::k##name, {last, static_cast<std::uint8_t>(last % 8), 1}, 1, 2}); \
  }
    GR_ELEMENTWISE_OPS(GR_ADD)
#undef GR_ADD
    const DType output = compute == kFloat32 ? kBFloat16 : kFloat16;
    CHECK(Ok(CompileChain(Real(), ChainSource(all, types, output), architecture, {}))
              .starts_with("\177ELF"));
  }
  CHECK(Mentions(CompileChain(Real(), "mistake", architecture, {}).status(), "cannot compile"));
}

// Where a handle would tell cuDNN of the GPU, it takes a description of one.
cudnnBackendDescriptor_t described_gpu = nullptr;

void DescribeGpu(int major) {
  const std::string json = Format(
      R"({{"deviceVer":{}00,"cudaDeviceId":0,"oldDevice":0,"totalGlobalMem":85000000000,
"driverVer":13000,"maxGridSize":[2147483647,65535,65535],"maxBlockSize":[1024,1024,64],
"regsPerBlock":65536,"multiProcessorCount":{},"warpSize":32,"maxSharedMemoryPerBlock":49152,
"maxSharedMemoryPerBlockOptin":{},"reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,
"maxCtasPerSM":32,"maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,"pciDeviceId":0,"isTccDriver":0,
"supportCoopLaunch":1,"smClockRateKHz":1980000,"memClockRateKHz":2619000,"l2CacheSize":52428800,
"deviceName":"NVIDIA"}})",
      major, major == 9 ? 132 : 108, major == 9 ? 232448 : 166912);
  const Api& api = Real();
  REQUIRE(api.cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &described_gpu) ==
          0);
  REQUIRE(api.cudnnBackendSetAttribute(described_gpu, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                       CUDNN_TYPE_CHAR, std::ssize(json), json.data()) == 0);
  REQUIRE(api.cudnnBackendFinalize(described_gpu) == 0);
}

cudnnStatus_t SetWithoutHandle(cudnnBackendDescriptor_t descriptor,
                               cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                               std::int64_t count, const void* values) {
  const auto set = Real().cudnnBackendSetAttribute;
  if (name == CUDNN_ATTR_ENGINEHEUR_MODE)
    set(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
        static_cast<const void*>(&described_gpu));
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE) {
    return set(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
               static_cast<const void*>(&described_gpu));
  }
  return type == CUDNN_TYPE_HANDLE ? CUDNN_STATUS_SUCCESS
                                   : set(descriptor, name, type, count, values);
}

// The emulator, with the real cuDNN's planning.
class Planner {
 public:
  explicit Planner(int major) : gpus_({.memory_capacity = size_t{1} << 36, .major = major}) {
    DescribeGpu(major);
    Api api = gpus_.api();
    api.cudnnGetErrorString = Real().cudnnGetErrorString;
    api.cudnnGetVersion = Real().cudnnGetVersion;
    api.cudnnBackendCreateDescriptor = Real().cudnnBackendCreateDescriptor;
    api.cudnnBackendDestroyDescriptor = Real().cudnnBackendDestroyDescriptor;
    api.cudnnBackendGetAttribute = Real().cudnnBackendGetAttribute;
    api.cudnnBackendFinalize = Real().cudnnBackendFinalize;
    api.cudnnBackendSetAttribute = &SetWithoutHandle;
    device_ = Ok(MakeBackend(api).create(0, {}));
  }

  // An input with no axes is left out.
  KernelPlan Plan(std::string_view op, const std::vector<std::pair<DType, Layout>>& inputs,
                  const std::vector<TensorType>& outputs, const Attributes& attributes,
                  const Expression& expression = {}, bool resizable = false) const {
    Graph graph;
    Node node{.op = std::string(op), .attributes = attributes};
    node.expression = expression;
    std::vector<Layout> layouts;
    for (const auto& [dtype, layout] : inputs) {
      node.inputs.push_back(layout.dims.empty() ? ValueId()
                                                : graph.AddComputed("x", {dtype, layout.dims}));
      layouts.push_back(layout);
    }
    for (const TensorType& type : outputs) node.outputs.push_back(graph.AddComputed("y", type));
    return Ok(device_->BuildKernel({graph, node, layouts, resizable})).plan;
  }

 private:
  EmulatedGpus gpus_;
  std::unique_ptr<Device> device_;
};

TEST_CASE("cuDNN has engines for our convolutions, their epilogues and their gradients") {
  const Planner planner(GENERATE(8, 9));
  for (const DType dtype : {kFloat32, kBFloat16}) {
    CAPTURE(NameOf(dtype));
    const auto operand = [&](const Dims& dims) {
      return std::pair(dtype, Layout::ChannelsLast(dims));
    };
    const Dims x = {8, 64, 28, 28};
    const Dims w = {128, 64, 3, 3};
    const Dims y = {8, 128, 14, 14};
    const std::pair bias(dtype, Layout::Dense({128}));
    const Attributes window = {{"strides", Dims{2, 2}},
                               {"dilations", Dims{1, 1}},
                               {"pads_begin", Dims{1, 1}},
                               {"group", 1}};
    const auto forward = [&](const Expression& epilogue) {
      return planner
          .Plan("Conv", {operand(x), operand(w), bias, operand(y)}, {{dtype, y}}, window, epilogue)
          .implementation;
    };
    CHECK(forward({kFloat32, 2, {{Opcode::kAdd}}}) == "cuDNN");
    CHECK(forward({kFloat32, 2, {{Opcode::kAdd}, {Opcode::kClip, {2}, 0, 6}}}) ==
          (dtype == kFloat32 ? "cuDNN + epilogue" : "cuDNN"));
    CHECK(planner.Plan("ConvInputGrad", {operand(y), operand(w)}, {{dtype, x}}, window)
              .implementation == "cuDNN");
    CHECK(planner.Plan("ConvWeightGrad", {operand(y), operand(x)}, {{dtype, w}}, window)
              .implementation == "cuDNN");
  }
}

TEST_CASE("cuDNN fuses our attention, with masks, dropout and grouped heads") {
  struct Case {
    std::int64_t batch, key_heads, length, mask_rows, causal;
    float ratio;
    bool resizable;
  };
  const Planner planner(GENERATE(8, 9));
  if (Real().cudnnGetVersion() < 91600) SKIP("attention needs cuDNN 9.16");
  for (const Case& c : {Case{2, 8, 197, 1, 0, 0.1F, false}, Case{3, 2, 192, 192, 1, 0, true},
                        Case{4, 2, 8191, 0, 1, 0, false}}) {
    CAPTURE(c.length);
    const auto heads = [&](std::int64_t count) {
      return std::pair(kBFloat16,
                       Layout::Dense({c.batch, c.length, count, 64}).Transposed({0, 2, 1, 3}));
    };
    const auto q = heads(8);
    const auto k = heads(c.key_heads);
    const TensorType y{kBFloat16, q.second.dims};
    const TensorType lse{kFloat32, {c.batch, 8, c.length}};
    const std::pair mask(
        kBFloat16, c.mask_rows > 0 ? Layout::Dense({c.batch, 1, c.mask_rows, c.length}) : Layout());
    const std::pair key(kInt64, c.ratio > 0 ? Layout::Dense({2}) : Layout());
    const Attributes attributes = {
        {"scale", 0.125F}, {"causal", c.causal}, {"ratio", c.ratio}, {"stream", 1}};
    CHECK(planner.Plan("Attention", {q, k, k, mask, key}, {y, lse}, attributes, {}, c.resizable)
              .implementation.starts_with("cuDNN"));
    const KernelPlan backward = planner.Plan(
        "AttentionGrad", {q, q, k, k, q, {kFloat32, Layout::Dense(lse.dims)}, mask, key}, {y, y, y},
        attributes, {}, c.resizable);
    CHECK(backward.implementation.starts_with("cuDNN"));
    CHECK(backward.workspace < Bytes::MiB(300));
  }
}

}  // namespace
}  // namespace greenroom::cuda
