#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/ir/attributes.h"
#include "graph/ir/custom_op.h"
#include "graph/ir/model.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

// Builds a Model in code, from ONNX's ops at the newest opset. Mistakes are reported by Build, or
// by compilation where they depend on shapes. Not thread-safe.
class GraphBuilder {
 public:
  // A value of the graph under construction. A default-constructed one leaves out an optional
  // input.
  class Ref {
   public:
    Ref() = default;

   private:
    friend class GraphBuilder;
    Ref(const void* owner, size_t index) : owner_(owner), index_(index) {}
    const void* owner_ = nullptr;
    size_t index_ = 0;
  };

  GraphBuilder();
  GraphBuilder(GraphBuilder&&) noexcept;
  GraphBuilder& operator=(GraphBuilder&&) noexcept;
  ~GraphBuilder();

  // A dimension may be InputSpec::kUnknown. `dim_names` has a name or "" for each, or is empty.
  Ref Input(std::string name, DType dtype, Dims dims, std::vector<std::string> dim_names = {});
  // These two share `value`'s elements until the model is compiled.
  Ref Constant(Result<Tensor> value);
  // Keeps its value from step to step. The returned Ref is the value at the start of a step.
  Ref Variable(std::string name, Result<Tensor> initial);

  Ref Op(const std::string& op, const std::vector<Ref>& inputs, Attributes attributes = {},
         std::string name = "");
  std::vector<Ref> OpWithOutputs(const std::string& op, const std::vector<Ref>& inputs,
                                 size_t outputs, Attributes attributes = {}, std::string name = "");

  // An op that the host supplies.
  std::vector<Ref> Custom(const CustomOp& op, const std::vector<Ref>& inputs, size_t outputs = 1,
                          Attributes attributes = {}, std::string name = "");

  // Overwrites a variable in place and returns its new value. Whatever reads `variable` still sees
  // the old value; that costs a copy only for readers that are added after this call.
  Ref Assign(Ref variable, Ref value);

  // A control edge: the op that gives `later` starts only after `earlier` is computed.
  void RunAfter(Ref later, Ref earlier);

  void Output(std::string name, Ref value);

  Result<Model> Build() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace greenroom
