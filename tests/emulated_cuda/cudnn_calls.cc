// A stand-in for the calls of cuDNN's graph API.
#include <algorithm>
#include <span>

#include "tests/emulated_cuda/capture.h"
#include "tests/emulated_cuda/cudnn_descriptor.h"

namespace greenroom::cuda::emulated {
namespace {

constexpr cudnnStatus_t kBad = CUDNN_STATUS_BAD_PARAM;

struct Library : Object {
  int device = 0;
  CUstream stream = nullptr;
};

template <class T>
void Destroy(Call& call, const void* handle) {
  call.Remove<T>(handle, kBad);
}

void CreateLibrary(Call& call, cudnnHandle_t* result) {
  const int device = call.Device();
  RefuseIfUnsafe(call.machine);
  auto library = std::make_shared<Library>();
  library->device = device;
  Out(result, kBad) = call.Add<cudnnHandle_t>(std::move(library));
}

const Library& LibraryOf(const Call& call, cudnnHandle_t handle) {
  const Library& library = *call.Find<Library>(handle, kBad);
  Require(library.device == call.Device(), kBad, "the handle was made in another context");
  return library;
}

void SetStream(Call& call, cudnnHandle_t handle, cudaStream_t stream) {
  Library& library = *call.Find<Library>(handle, kBad);
  Require(call.Stream(stream).device == library.device, CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH,
          "the stream belongs to another context than the handle");
  library.stream = stream;
}

void Create(Call& call, cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t* result) {
  auto descriptor = std::make_shared<Descriptor>();
  descriptor->kind = kind;
  Out(result, kBad) = call.Add<cudnnBackendDescriptor_t>(std::move(descriptor));
}

std::shared_ptr<Descriptor> Finalized(const Call& call, cudnnBackendDescriptor_t handle) {
  std::shared_ptr<Descriptor> descriptor = call.Find<Descriptor>(handle, kBad);
  Require(descriptor->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
          "a descriptor is not finalised");
  return descriptor;
}

std::size_t BytesOf(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ||
                 type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR
             ? 8
             : 4;
}

void Set(Call& call, cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
         cudnnBackendAttributeType_t type, std::int64_t count, const void* values) {
  Descriptor& descriptor = *call.Find<Descriptor>(handle, kBad);
  Require(!descriptor.finalized && count > 0 && values != nullptr, kBad,
          "the descriptor is finalised, or there is no value");
  descriptor.attributes[name] = {type, {static_cast<const char*>(values), count * BytesOf(type)}};
  if (type == CUDNN_TYPE_HANDLE) LibraryOf(call, descriptor.List<cudnnHandle_t>(name, type)[0]);
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) return;
  for (cudnnBackendDescriptor_t child : descriptor.List<cudnnBackendDescriptor_t>(name, type))
    descriptor.attributes[name].descriptors.push_back(Finalized(call, child));
}

// A plan's JSON is its number here, which outlasts an emulator as a file would.
std::vector<Descriptor>& SerialisedPlans() {
  static std::vector<Descriptor> plans;
  return plans;
}

void FinalizePlan(Call& call, Descriptor& plan) {
  plan.Get(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE);
  constexpr auto kJson = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  const Descriptor& origin =
      plan.Has(kJson)
          ? SerialisedPlans().at(std::stoul(plan.Get(kJson, CUDNN_TYPE_CHAR).bytes))
          : plan.Child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  plan.graph = origin.graph;
  plan.engine = origin.engine;
  bool compiles = plan.engine.compiles && !plan.Has(kJson);
  if (plan.Has(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE)) {
    Require(origin.resizes, kBad, "a kernel cache needs a graph with dynamic shapes");
    Descriptor& cache = *plan.attributes[CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE].descriptors.at(0);
    compiles &= !std::exchange(cache.engine.compiles, true);
  }
  call.machine.counters.compilations += compiles;
}

void Finalize(Call& call, cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = *call.Find<Descriptor>(handle, kBad);
  if (descriptor.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) FinalizePlan(call, descriptor);
  descriptor.Finalize();
}

void Get(Call& call, cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
         cudnnBackendAttributeType_t type, std::int64_t room, std::int64_t* count, void* values) {
  const Descriptor& descriptor = *Finalized(call, handle);
  const auto give = [&]<class List>(cudnnBackendAttributeType_t wanted, const List& list) {
    Require(type == wanted, kBad, "the attribute has another type");
    Out(count, kBad) = std::ssize(list);
    for (std::int64_t i = 0; i < std::min(room, *count); ++i)
      static_cast<List::value_type*>(values)[i] = list[i];
  };
  const auto fill = [&](const Descriptor& graph, const std::vector<Engine>& engines) {
    Out(count, kBad) = std::min(room, std::ssize(engines));
    for (std::int64_t i = 0; i < *count; ++i) {
      Descriptor& to =
          *call.Find<Descriptor>(static_cast<cudnnBackendDescriptor_t*>(values)[i], kBad);
      to.graph = graph.graph;
      to.resizes = graph.resizes;
      to.engine = engines[i];
      to.finalized = true;
    }
  };
  switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS: {
      const Descriptor& graph = descriptor.Child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                                 CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
      return fill(graph, EnginesFor(graph.graph, graph.resizes));
    }
    case CUDNN_ATTR_ENGINECFG_ENGINE:
      return fill(descriptor, {descriptor.engine});
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
      return give(CUDNN_TYPE_NUMERICAL_NOTE, descriptor.engine.notes);
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
      return give(CUDNN_TYPE_BEHAVIOR_NOTE, std::vector(descriptor.engine.compiles ? 1 : 0,
                                                        CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
      return give(CUDNN_TYPE_INT64, Sizes{descriptor.engine.workspace});
    case CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION:
      give(CUDNN_TYPE_CHAR, std::to_string(SerialisedPlans().size()));
      if (room > 0) SerialisedPlans().push_back(descriptor);
      return;
    default:
      Refuse(CUDNN_STATUS_NOT_SUPPORTED, "reading this attribute is not emulated");
  }
}

void Execute(Call& call, cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
             cudnnBackendDescriptor_t pack_handle) {
  StreamState& stream = call.OwnStream(LibraryOf(call, handle).stream);
  const Descriptor& plan = *Finalized(call, plan_handle);
  const Descriptor& pack = *Finalized(call, pack_handle);
  const Sizes ids = pack.Integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers =
      pack.List<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
  const auto& notes = plan.engine.notes;
  GraphLaunch launch{
      .graph = plan.graph,
      .tensor_cores = std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0,
      .workspace = {pack.List<Address>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR)[0],
                    static_cast<std::size_t>(plan.engine.workspace)}};
  Require(notes.empty() || launch.tensor_cores, kBad, "the engine is inexact or nondeterministic");
  Require(launch.workspace.size == 0 ||
              (launch.workspace.address != 0 && launch.workspace.address % 16 == 0),
          kBad, "the workspace is missing or misaligned");
  const auto bind = [&](const GraphTensor& tensor) {
    if (tensor.is_virtual) return;
    const std::size_t place = std::ranges::find(ids, tensor.id) - ids.begin();
    Require(place < pointers.size() && ids.size() == pointers.size() && pointers[place] != nullptr,
            kBad, "a tensor has no pointer");
    const Address address = launch.addresses[tensor.id] = std::bit_cast<Address>(pointers[place]);
    Require(address % tensor.alignment == 0, kBad,
            "a pointer is less aligned than its tensor says");
    if (tensor.by_value) launch.scalars[tensor.id] = *static_cast<float*>(pointers[place]);
  };
  for (const GraphOperation& op : plan.graph) {
    std::ranges::for_each(op.inputs, bind);
    bind(op.output);
  }
  call.Launch(stream, "cudnnBackendExecute", std::move(launch));
}

const char* StatusName(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return "CUDNN_STATUS_SUCCESS";
  const int category = CUDNN_STATUS_CATEGORY(status);
  if (category == kBad) return "CUDNN_STATUS_BAD_PARAM";
  if (category == CUDNN_STATUS_NOT_SUPPORTED) return "CUDNN_STATUS_NOT_SUPPORTED";
  return category == CUDNN_STATUS_EXECUTION_FAILED ? "CUDNN_STATUS_EXECUTION_FAILED"
                                                   : "CUDNN_STATUS_INTERNAL_ERROR";
}

}  // namespace

void BindCudnnCalls(Api& api) {
  api.cudnnGetErrorString = &StatusName;
  api.cudnnGetVersion = [] { return std::size_t{92000}; };
  GR_BIND(cudnnCreate, CreateLibrary);
  GR_BIND(cudnnDestroy, Destroy<Library>);
  GR_BIND(cudnnSetStream, SetStream);
  GR_BIND(cudnnBackendCreateDescriptor, Create);
  GR_BIND(cudnnBackendDestroyDescriptor, Destroy<Descriptor>);
  GR_BIND(cudnnBackendSetAttribute, Set);
  GR_BIND(cudnnBackendFinalize, Finalize);
  GR_BIND(cudnnBackendGetAttribute, Get);
  GR_BIND(cudnnBackendExecute, Execute);
}

}  // namespace greenroom::cuda::emulated
