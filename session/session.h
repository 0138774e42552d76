#pragma once

#include <memory>
#include <string>
#include <vector>

#include "actors/input_queue.h"
#include "actors/run/run_options.h"
#include "base/bytes.h"
#include "base/fork_witness.h"
#include "base/status.h"
#include "graph/ir/model.h"
#include "graph/tensor/run_value.h"
#include "graph/tensor/tensor.h"
#include "scheduler/compile_options.h"

namespace greenroom {

struct CompileReport;
class Run;
class WorkerPool;

struct TensorInfo {
  std::string name;
  TensorType type;
};

struct SessionStats {
  double compile_ms = 0;
  size_t kernels = 0;
  size_t actors = 0;
  // These two are measured in the pool of the session's device, which an engine's sessions share.
  Bytes peak_bytes;       // All that was in use at once.
  Bytes transient_bytes;  // The peak without weights and variables.
  Bytes planned_bytes;    // The peak that compilation predicts for one run at a time.
  // The time that it predicts, over that with no budget. It is above 1 if it recomputes or swaps.
  double planned_slowdown = 1;
  // How often a stage was compiled. A model without control flow or sizes that depend on data is
  // one stage, and other shapes only resize it.
  size_t compilations = 0;
  // The weights and variables that it holds in the pool of its device. What it shares with an added
  // graph counts for both. The tensors of runs, state and outputs count only in Engine::memory.
  Bytes bytes_in_use;
  // The weights that only its earlier compilations hold, and that Session::Trim frees.
  Bytes bytes_cached;
};

// A run that goes on in the background. Dropping the handle does not stop it. Thread-safe.
class RunHandle {
 public:
  bool done() const;
  // The last step's outputs. The calling thread helps with the run until then.
  Result<std::vector<Tensor>> Wait() const;
  // The same for a run that RunValuesAsync began.
  Result<std::vector<RunValue>> WaitForValues() const;
  // Returns once DeviceInterop::completion_event is recorded, or the host's stream is joined; the
  // device may still be working. For a run with neither it waits as Wait does.
  Status WaitUntilQueued() const;
  void Cancel() const;

 private:
  friend class Session;
  RunHandle(ForkWitness witness, std::shared_ptr<Run> run, std::shared_ptr<WorkerPool> workers);

  ForkWitness witness_;
  std::shared_ptr<Run> run_;
  std::shared_ptr<WorkerPool> workers_;
};

// A model compiled for one device. Thread-safe; runs overlap unless the model has variables.
// Destroying it cancels its runs and frees its memory on every device.
//
// It is dynamic if sizes are left open (see CompileOptions::dynamic_shapes), or the model has
// control flow, sequences, optionals or ops whose sizes depend on data. It then reads the model's
// constants for as long as it lives, and lists its ports as the model declares them, with
// InputSpec::kUnknown for what is open. Beside DeviceInterop::outputs, RunOptions::outputs may
// describe the same buffers, whose types are then checked.
//
// Inputs are read in place and must not change until the run ends. Outputs stay valid for as long
// as the caller keeps them, and count against the memory budget until then.
class Session {
 public:
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  std::vector<TensorInfo> variables() const;
  bool is_dynamic() const;
  // Whether a run reads the values of that one of inputs() to learn shapes. Such an input must be
  // on the host, even with DeviceInterop::inputs_on_device, which then speaks of the others.
  bool decides_shapes(size_t input) const;

  // `inputs` are in the order of inputs(). These return the last step's outputs.
  Result<std::vector<Tensor>> Run(std::vector<Tensor> inputs, RunOptions options = {});
  RunHandle RunAsync(std::vector<Tensor> inputs, RunOptions options = {});
  // For a model that takes or gives sequences or optionals. Where outputs are listed as tensors, an
  // empty one stands for each of those.
  Result<std::vector<RunValue>> RunValues(std::vector<RunValue> inputs, RunOptions options = {});
  RunHandle RunValuesAsync(std::vector<RunValue> inputs, RunOptions options = {});
  // Runs a step on each batch of `queue`, in the background.
  RunHandle RunOnQueue(std::shared_ptr<InputQueue> queue, RunOptions options = {});

  // Compiles now what a run on `inputs`, which are on the host, would compile first. So the run's
  // deadline need not allow for that.
  Status Prepare(const std::vector<Tensor>& inputs);

  // The next run starts from empty state, as the first did; see CompileOptions::state. Runs with
  // state take turns, and one that fails leaves it as its last whole step did.
  Status ResetState();

  // Compiles another graph for this session's device, whatever `options` name. A variable that one
  // of the session's graphs has under the same name is shared, with its present value; so is an
  // equal constant. Graphs with variables take turns, and so share their arena. Each may outlive
  // the other.
  Result<Session> AddGraph(const Model& model, const CompileOptions& options = {});

  // These reach the variables of all those graphs. Both copy, between two steps. Reading works even
  // after the device was released.
  Result<Tensor> ReadVariable(const std::string& name);
  Status WriteVariable(const std::string& name, const Tensor& value);
  // The variable's own memory, which is the device's, in the memory order of its first value. Use
  // it only while no step runs. It keeps the memory from being freed.
  Result<Tensor> ViewVariable(const std::string& name);

  // Drops all programs but the last that each stage ran, and gives the idle memory of its devices'
  // pools back. Returns how much the pools gave.
  Bytes Trim();

  // It counts the last program of each stage.
  SessionStats stats() const;
  // What compilation did, as text and for Graphviz. They are for people; their form may change.
  std::string Describe() const;
  std::string DescribeAsDot() const;
  // Everything since compilation, in Chrome's trace format, as far as the programs that did it are
  // still kept. Needs CompileOptions::record_trace.
  Result<std::string> TraceJson() const;

  // For the runner and tests. It is not part of the public API, and may change.
  const CompileReport& report() const;

 private:
  friend class AllVariables;
  friend class EmbeddingCache;
  friend class Engine;
  friend Status SaveExecutable(const std::string& path, const Model& model, Session& session);
  struct State;
  explicit Session(std::unique_ptr<State> state);
  RunHandle Submit(std::shared_ptr<greenroom::Run> run);

  std::unique_ptr<State, DeleteUnlessForked> state_;
};

}  // namespace greenroom
