// C++17 over greenroom.h, for hosts that link libgreenroom.so: handles that free themselves, and
// errors as exceptions. greenroom.h documents the calls. Each class converts to its C handle, so
// that `gr::Check(GrSomething(session, ...))` reaches the functions that have no method here.
#ifndef GREENROOM_CPP_H_
#define GREENROOM_CPP_H_

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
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
  T result{};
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

class Model : public Handle<GrModel, GrModelFree> {
 public:
  using Handle::Handle;
  static Model Load(const std::string& path, const GrCustomOp* custom_ops = nullptr) {
    return Model(Get<GrModel*>(GrModelLoad, path.c_str(), custom_ops));
  }
  void Save(const std::string& path) const { Check(GrModelSave(*this, path.c_str())); }

  std::vector<std::string> WeightNames() const {
    std::vector<std::string> names;
    Check(GrModelVisitWeights(*this, Append, &names));
    return names;
  }
  std::vector<std::string> PortNames(std::int32_t kind) const {
    std::vector<std::string> names;
    const auto visit = [](void* user, const char* name, const DLTensor*, const char* const*) {
      Append(user, name);
    };
    Check(GrModelVisitPorts(*this, kind, visit, &names));
    return names;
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
};

class Engine : public Handle<GrEngine, GrEngineFree> {
 public:
  explicit Engine(const GrEngineOptions* options = nullptr)
      : Handle(Get<GrEngine*>(GrEngineCreate, options)) {}
  Session Compile(const Model& model, const GrCompileOptions* options = nullptr) const {
    return Session(Get<GrSession*>(GrEngineCompile, *this, model, options));
  }
};

}  // namespace gr

#endif  // GREENROOM_CPP_H_
