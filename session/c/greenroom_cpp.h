// C++17 over greenroom.h, for hosts that link libgreenroom.so: handles that free themselves, and
// errors as exceptions. greenroom.h documents the calls. Each class converts to its C handle, so
// that `gr::Check(GrSomething(session, ...))` reaches the functions that have no method here.
#ifndef GREENROOM_CPP_H_
#define GREENROOM_CPP_H_

#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "greenroom.h"

namespace gr {

class Error : public std::runtime_error {
 public:
  Error(int code, const char* message) : std::runtime_error(message), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

template <class T, void (*kFree)(T*)>
class Handle {
 public:
  explicit Handle(T* handle = nullptr) : handle_(handle, kFree) {}
  operator T*() const { return handle_.get(); }  // NOLINT(google-explicit-constructor)

 private:
  std::unique_ptr<T, void (*)(T*)> handle_;
};

inline void Check(GrStatus* status) {
  const Handle<GrStatus, GrStatusFree> owned(status);
  if (status != nullptr) throw Error(GrStatusCode(status), GrStatusMessage(status));
}

// What a function gives through its last parameter.
template <class T, class Function, class... Arguments>
T Get(Function function, const Arguments&... arguments) {
  T result{};  // NOLINT(bugprone-invalid-enum-default-initialization): the call sets it.
  Check(function(arguments..., &result));
  return result;
}

// The same for a struct that begins with its size.
template <class T, class Function, class... Arguments>
T GetStruct(Function function, const Arguments&... arguments) {
  T result{};
  result.size = sizeof result;
  Check(function(arguments..., &result));
  return result;
}

// Describes the caller's row-major elements, or with no data a type. It copies nothing.
template <class T>
class View {
 public:
  View(const T* data, std::vector<std::int64_t> shape) : data_(data), shape_(std::move(shape)) {}

  // Valid for as long as this view.
  operator DLTensor() const {  // NOLINT(google-explicit-constructor)
    static_assert(std::is_arithmetic_v<T>);
    std::uint8_t code = std::is_signed_v<T> ? kDLInt : kDLUInt;
    if (std::is_floating_point_v<T>) code = kDLFloat;
    if (std::is_same_v<T, bool>) code = kDLBool;
    return {const_cast<T*>(data_),
            {kDLCPU, 0},
            static_cast<std::int32_t>(shape_.size()),
            {code, 8 * sizeof(T), 1},
            const_cast<std::int64_t*>(shape_.data()),
            nullptr,
            0};
  }

 private:
  const T* data_;
  std::vector<std::int64_t> shape_;
};

// A tensor that the library has given.
class Tensor {
 public:
  explicit Tensor(DLManagedTensorVersioned* tensor) : tensor_(tensor) {}
  const DLTensor& get() const { return tensor_->dl_tensor; }
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(static_cast<char*>(get().data) + get().byte_offset);
  }

 private:
  struct Deleter {
    void operator()(DLManagedTensorVersioned* tensor) const { tensor->deleter(tensor); }
  };
  std::unique_ptr<DLManagedTensorVersioned, Deleter> tensor_;
};

// What is known of a port or a value before compilation.
struct Type {
  DLDataType dtype{};  // It has 0 bits if it is not known.
  // An open size is -1. There is no shape if the rank is not known.
  std::optional<std::vector<std::int64_t>> shape;

  static Type Of(const DLTensor& tensor) {
    Type type;
    type.dtype = tensor.dtype;
    if (tensor.ndim >= 0) type.shape.emplace(tensor.shape, tensor.shape + tensor.ndim);
    return type;
  }
};

struct Port {
  std::string name;
  Type type;
  std::vector<std::string> dim_names;  // A name or "" for each axis of the shape.
};

// For a custom op's `launch`: calls `task(index)` as GrLaunch::parallel_for does. The first
// exception of a task is thrown again here, once all tasks have ended.
template <class Task>
void ParallelFor(const GrLaunch& launch, std::int64_t count, const Task& task) {
  struct Loop {
    const Task& task;
    std::mutex mutex;
    std::exception_ptr failure;
  } loop{task, {}, {}};
  const auto call = [](void* user, std::int64_t index) {
    Loop& self = *static_cast<Loop*>(user);
    try {
      self.task(index);
    } catch (...) {
      const std::lock_guard<std::mutex> lock(self.mutex);
      if (!self.failure) self.failure = std::current_exception();
    }
  };
  launch.parallel_for(launch.pool, count, call, &loop);
  if (loop.failure) std::rethrow_exception(loop.failure);
}

class Model : public Handle<GrModel, GrModelFree> {
 public:
  using Handle::Handle;
  static Model Load(const std::string& path, const GrCustomOp* custom_ops = nullptr) {
    return Model(Get<GrModel*>(GrModelLoad, path.c_str(), custom_ops));
  }
  static Model Load(const std::string& path, const GrLoadOptions& options) {
    return Model(Get<GrModel*>(GrModelLoadWithOptions, path.c_str(), &options));
  }
  static Model FromMemory(const void* data, size_t bytes, const GrLoadOptions* options = nullptr) {
    return Model(Get<GrModel*>(GrModelLoadFromMemory, data, bytes, options));
  }
  void Save(const std::string& path) const { Check(GrModelSave(*this, path.c_str())); }

  std::vector<std::string> WeightNames() const {
    std::vector<std::string> names;
    Check(GrModelVisitWeights(*this, Append, &names));
    return names;
  }
  std::vector<std::string> PortNames(std::int32_t kind) const {
    std::vector<std::string> names;
    for (Port& port : Ports(kind)) names.push_back(std::move(port.name));
    return names;
  }
  std::vector<Port> Ports(std::int32_t kind) const {
    const auto visit = [](void* user, const char* name, const DLTensor* type,
                          const char* const* dim_names) {
      Port& port = static_cast<std::vector<Port>*>(user)->emplace_back();
      port.name = name;
      if (type == nullptr) return;
      port.type = Type::Of(*type);
      port.dim_names.assign(dim_names, dim_names + type->ndim);
    };
    std::vector<Port> ports;
    Check(GrModelVisitPorts(*this, kind, visit, &ports));
    return ports;
  }

  // Its strings last as long as the model.
  GrModelMetadata Metadata() const { return GetStruct<GrModelMetadata>(GrModelGetMetadata, *this); }
  std::map<std::string, std::string> Properties() const {
    const auto visit = [](void* user, const char* key, const char* value) {
      static_cast<std::map<std::string, std::string>*>(user)->emplace(key, value);
    };
    std::map<std::string, std::string> properties;
    Check(GrModelVisitProperties(*this, visit, &properties));
    return properties;
  }

 private:
  static void Append(void* names, const char* name) {
    static_cast<std::vector<std::string>*>(names)->emplace_back(name);
  }
};

class Builder : public Handle<GrBuilder, GrBuilderFree> {
 public:
  Builder() : Handle(Get<GrBuilder*>(GrBuilderCreate)) {}
  Builder(const Model& model, const std::vector<std::string>& variables, bool training_mode)
      : Handle(Import(model, variables, training_mode)) {}

  GrValue Find(const std::string& name) { return Get<GrValue>(GrBuilderFind, *this, name.c_str()); }
  void Replace(GrValue value, GrValue replacement) {
    Check(GrBuilderReplace(*this, value, replacement));
  }
  GrValue Input(const std::string& name, const DLTensor& type) {
    return Get<GrValue>(GrBuilderInput, *this, name.c_str(), &type);
  }
  GrValue Constant(const DLTensor& value) { return Get<GrValue>(GrBuilderConstant, *this, &value); }
  GrValue Variable(const std::string& name, const DLTensor& initial) {
    return Get<GrValue>(GrBuilderVariable, *this, name.c_str(), &initial);
  }
  std::vector<GrValue> Op(const GrOp& op, const std::vector<GrValue>& inputs, size_t outputs) {
    std::vector<GrValue> results(outputs);
    Check(GrBuilderOp(*this, &op, inputs.data(), inputs.size(), results.data(), outputs));
    return results;
  }
  GrValue Op(const std::string& name, const std::vector<GrValue>& inputs,
             const GrAttribute* attributes = nullptr) {
    return Op({sizeof(GrOp), name.c_str(), attributes, nullptr, nullptr, nullptr}, inputs, 1)[0];
  }
  Type TypeOf(GrValue value) { return Type::Of(Get<DLTensor>(GrBuilderGetType, *this, value)); }
  void SetProperty(const std::string& key, const std::string& value) {
    Check(GrBuilderSetProperty(*this, key.c_str(), value.c_str()));
  }
  // Returns the gradients' norm.
  GrValue Minimize(GrValue loss, const std::vector<GrValue>& weights, GrValue learning_rate,
                   const GrOptimizer* optimizer = nullptr) {
    return Get<GrValue>(GrBuilderMinimize, *this, loss, weights.data(), weights.size(),
                        learning_rate, optimizer);
  }
  void Output(const std::string& name, GrValue value) {
    Check(GrBuilderOutput(*this, name.c_str(), value));
  }
  Model Build() const { return Model(Get<GrModel*>(GrBuilderBuild, *this)); }

 private:
  static GrBuilder* Import(const Model& model, const std::vector<std::string>& variables,
                           bool training_mode) {
    std::vector<const char*> names(variables.size());
    for (size_t i = 0; i < names.size(); ++i) names[i] = variables[i].c_str();
    return Get<GrBuilder*>(GrBuilderImport, model, names.data(), names.size(), int{training_mode});
  }
};

class Session : public Handle<GrSession, GrSessionFree> {
 public:
  using Handle::Handle;

  // It gives no tensors if `options` has output buffers.
  std::vector<Tensor> Run(const std::vector<DLTensor>& inputs,
                          const GrRunOptions* options = nullptr) {
    size_t count = 0;
    if (options == nullptr || options->output_count == 0)
      Check(GrSessionPorts(*this, GR_OUTPUTS, &count, nullptr, nullptr));
    std::vector<DLManagedTensorVersioned*> given(count);
    std::vector<Tensor> outputs;
    outputs.reserve(count);
    Check(GrSessionRun(*this, inputs.data(), inputs.size(), options, given.data(), count));
    for (DLManagedTensorVersioned* const tensor : given) outputs.emplace_back(tensor);
    return outputs;
  }
  Session AddGraph(const Model& model, const GrCompileOptions* options = nullptr) {
    return Session(Get<GrSession*>(GrSessionAddGraph, *this, model, options));
  }

  Tensor ReadVariable(const std::string& name) {
    return Tensor(Get<DLManagedTensorVersioned*>(GrSessionReadVariable, *this, name.c_str()));
  }
  void WriteVariable(const std::string& name, const DLTensor& value) {
    Check(GrSessionWriteVariable(*this, name.c_str(), &value));
  }
  void SaveCheckpoint(const std::string& path, std::int64_t step) {
    Check(GrSessionSaveCheckpoint(*this, path.c_str(), step));
  }
  // Returns the step.
  std::int64_t LoadCheckpoint(const std::string& path) {
    return Get<std::int64_t>(GrSessionLoadCheckpoint, *this, path.c_str());
  }
  struct LoadedWeights {
    std::vector<std::string> missing;
    std::vector<std::string> unused;
  };
  LoadedWeights LoadWeights(const std::string& path) {
    const auto visit = [](void* user, std::int32_t what, const char* name) {
      auto& loaded = *static_cast<LoadedWeights*>(user);
      (what == GR_MISSING ? loaded.missing : loaded.unused).emplace_back(name);
    };
    LoadedWeights loaded;
    Check(GrSessionLoadWeights(*this, path.c_str(), visit, &loaded));
    return loaded;
  }
  void ExportModel(const Model& model, const std::string& path) {
    Check(GrSessionExportModel(*this, model, path.c_str()));
  }

  GrSessionStats Stats() const { return GetStruct<GrSessionStats>(GrSessionGetStats, *this); }
  // Returns how many bytes went back to the devices.
  std::uint64_t Trim() { return Get<std::uint64_t>(GrSessionTrim, *this); }
};

// An input or a result of a single op.
class OpTensor : public Handle<GrTensor, GrTensorFree> {
 public:
  using Handle::Handle;
  // Copies no elements. They must stay, unchanged, until the engine's ops have drained.
  explicit OpTensor(const DLTensor& tensor) : Handle(Lend(tensor)) {}

  Type type() const { return Type::Of(Get<DLTensor>(GrTensorGetType, *this)); }
  Tensor Read() const { return Tensor(Get<DLManagedTensorVersioned*>(GrTensorRead, *this)); }

 private:
  static GrTensor* Lend(const DLTensor& tensor) {
    auto managed = std::make_unique<DLManagedTensorVersioned>();
    managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed->deleter = [](DLManagedTensorVersioned* self) { delete self; };
    managed->dl_tensor = tensor;
    auto* const created = Get<GrTensor*>(GrTensorCreate, managed.get());
    std::ignore = managed.release();  // The library has taken it.
    return created;
  }
};

class Engine : public Handle<GrEngine, GrEngineFree> {
 public:
  explicit Engine(const GrEngineOptions* options = nullptr)
      : Handle(Get<GrEngine*>(GrEngineCreate, options)) {}
  Session Compile(const Model& model, const GrCompileOptions* options = nullptr) const {
    return Session(Get<GrSession*>(GrEngineCompile, *this, model, options));
  }

  // `name` is that of a built-in op or of one of GrEngineOptions::custom_ops.
  std::vector<OpTensor> RunOp(const std::string& name, const std::vector<GrTensor*>& inputs,
                              const GrAttribute* attributes = nullptr, size_t outputs = 1) const {
    const GrOp op = {sizeof op, name.c_str(), attributes, nullptr, nullptr, nullptr};
    std::vector<GrTensor*> given(outputs);
    std::vector<OpTensor> results;
    results.reserve(outputs);
    Check(GrEngineRunOp(*this, &op, inputs.data(), inputs.size(), given.data(), outputs));
    for (GrTensor* const tensor : given) results.emplace_back(tensor);
    return results;
  }

  GrEngineMemory Memory(const std::string& device = "cpu") const {
    return GetStruct<GrEngineMemory>(GrEngineGetMemory, *this, device.c_str());
  }
  // Returns how many bytes went back to the devices.
  std::uint64_t Trim() const { return Get<std::uint64_t>(GrEngineTrim, *this); }
};

}  // namespace gr

#endif  // GREENROOM_CPP_H_
