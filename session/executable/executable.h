#pragma once

#include <memory>
#include <string>
#include <vector>

#include "session/executable/planned_program.h"
#include "session/session.h"

namespace greenroom {

// A model as a session runs it. Thread-safe. Destroying it cancels its runs and waits for them.
class Executable {
 public:
  struct Ports {
    std::vector<TensorInfo> inputs;
    std::vector<TensorInfo> outputs;
    std::vector<TensorInfo> variables;
    std::vector<bool> decide_shapes;  // For each input.
    bool are_fixed = false;           // It is one program, for the types above alone.
  };

  // It compiles what it can without a run: a model whose shapes are fixed or have ranges, up to the
  // end of its first stage.
  static Result<std::unique_ptr<Executable>> Create(ProgramContext context, Model model);
  virtual ~Executable() = default;

  const Ports& ports() const { return ports_; }

  // The run always ends, with `done` set, even if it cannot start.
  virtual void Submit(const std::shared_ptr<Run>& run) = 0;
  // Compiles and resizes the first stage. An input needs storage only if it decides shapes, and
  // without that nothing happens.
  virtual Status Prepare(const std::vector<Tensor>& inputs) = 0;
  virtual void ResetState() {}
  // Drops the programs that Latest does not list.
  virtual void Trim() = 0;

  virtual size_t compilations() const = 0;
  // The last program of each stage, and all that are kept.
  virtual PlannedPrograms Latest() const = 0;
  virtual PlannedPrograms All() const = 0;
  virtual std::string Describe() const = 0;

 protected:
  // For a program: moves the run's `values`, if it has any, to its `inputs`.
  static Status TakeTensors(Run& run);

  Ports ports_;
};

// For a model with open sizes or several stages, which it keeps, to compile from.
Result<std::unique_ptr<Executable>> MakeStagedExecutable(ProgramContext context, const Model& model,
                                                         std::vector<InputSpec> inputs);

// For options that name state.
Result<std::unique_ptr<Executable>> MakeStatefulExecutable(ProgramContext context, Model model);

}  // namespace greenroom
