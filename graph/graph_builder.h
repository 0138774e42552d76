#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/ir/attributes.h"
#include "graph/ir/custom_op.h"
#include "graph/ir/model.h"
#include "graph/tensor/tensor.h"
#include "graph/training/optimizer.h"

namespace greenroom {

struct Value;

struct ImportOptions {
  std::vector<std::string> variables;  // The initializers that become variables.
  // Dropout drops, and BatchNormalization uses each batch's statistics and updates its own.
  bool training_mode = false;
};

// Builds a Model in code, from any op that LoadModel accepts, at ONNX's newest opset. A call that
// returns a Result reports its own mistake. One that returns a plain Ref leaves that to TypeOf, to
// Build, or to compilation if it depends on types. Not thread-safe.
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
  // Starts with the inputs and nodes of `model`, and with no outputs. Ops that are added follow the
  // model's opset.
  static Result<GraphBuilder> Import(const Model& model, const ImportOptions& options = {});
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

  // As OpWithOutputs and Custom, but the node is checked at once, and is not added if its op is
  // unknown or its attributes, types or shapes are wrong. Compilation still checks what depends on
  // open sizes, on data or on the number of ranks, and whatever is computed from that.
  Result<std::vector<Ref>> TryOp(const std::string& op, const std::vector<Ref>& inputs,
                                 size_t outputs = 1, Attributes attributes = {},
                                 std::string name = "");
  Result<std::vector<Ref>> TryCustom(const CustomOp& op, const std::vector<Ref>& inputs,
                                     size_t outputs = 1, Attributes attributes = {},
                                     std::string name = "");

  // The type and shape of `value`, as far as they are known before compilation. A size that
  // depends on an open one is InputSpec::kUnknown, and has the name of an input's dimension if it
  // is equal to that. An error names a node with a mistake, which `value` is computed from.
  Result<InputSpec> TypeOf(Ref value) const;

  // Overwrites a variable in place and returns its new value. Whatever reads `variable` still sees
  // the old value; that costs a copy only for readers that are added after this call.
  Ref Assign(Ref variable, Ref value);

  // A control edge: the op that gives `later` starts only after `earlier` is computed.
  void RunAfter(Ref later, Ref earlier);

  // An input, initializer, node result or output of the imported model.
  Result<Ref> Find(const std::string& name) const;
  // The imported model's nodes read `replacement` instead of `value`, which added nodes still read.
  void Replace(Ref value, Ref replacement);

  // The gradient of `loss`, which is one number, for each of `sources`: variables or inputs.
  std::vector<Ref> Gradients(Ref loss, const std::vector<Ref>& sources);
  // Each step updates the variables `weights` so that `loss` falls. The optimizer's state is
  // further variables, named after the weights. Returns the norm of the gradients before clipping.
  Result<Ref> Minimize(Ref loss, const std::vector<Ref>& weights, Ref learning_rate,
                       const Optimizer& optimizer = {});

  void Output(std::string name, Ref value);

  // What the model will say about itself. It starts empty, or as that of the imported model.
  ModelMetadata& metadata();

  Result<Model> Build() const;

 private:
  struct State;
  const Value* ValueOf(Ref ref) const;  // Null unless it is of this builder.

  std::unique_ptr<State> state_;
};

// The names of a model's floating-point initializers that have at least one axis, sorted, without
// the running statistics of batch norms. Its weights are among them, and perhaps tables and masks.
std::vector<std::string> WeightNames(const Model& model);

}  // namespace greenroom
