#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/bytes.h"
#include "graph/ir/model.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

class Communicator;
struct Precompiled;

enum class Granularity : std::uint8_t {
  kSegment,  // An actor owns a run of kernels, over memory that was planned at compile time.
  kKernel,   // An actor owns one kernel, and asks the pool for each tensor. Slower; the same bits.
};

struct CompileOptions {
  std::string device = "cpu";  // A back end, with ":N" for any device but its first.
  Granularity granularity = Granularity::kSegment;
  bool fusion = true;

  // These fix what the model leaves open.
  std::map<std::string, std::int64_t> dims;  // Sizes of named dimensions.
  std::map<std::string, Dims> input_shapes;  // Whole shapes, by input.
  // Inputs that become constants, and so are not among the session's inputs.
  std::map<std::string, Tensor> constant_inputs;

  bool record_trace = false;  // For Session::TraceJson.

  // Inputs that a run may overwrite, to save memory. An output may then share the input's storage.
  std::set<std::string> donated_inputs;
  // Lets the memory planner search for this long. By default it does a fixed amount of work, so
  // that a graph always gets the same plan.
  std::optional<double> plan_seconds;

  // Lets runs bring whatever shapes, and values that decide shapes, the above leave open. The
  // session compiles once, for the first run, and resizes for the others. It compiles again only
  // where a size changes what has to be computed, and keeps the `cached_shapes` compilations used
  // last.
  bool dynamic_shapes = false;
  size_t cached_shapes = 16;

  // The ranks that the graph's collectives reach; see docs/data-parallel.md. Null is a single rank.
  std::shared_ptr<Communicator> communicator;
  // Independent collectives of one kind travel together, up to this size.
  Bytes bucket_size = Bytes::MiB(8);
  // Each rank has its own batch: averages over the ranks whatever would make their variables
  // differ.
  bool data_parallel = false;
  // These three need `data_parallel`. With the first, a rank keeps its part of the optimizer's
  // state, and with the second also of the weights and their gradients.
  bool shard_optimizer = false;
  bool shard_weights = false;
  std::set<std::string> averaged_outputs;

  // Rounds both sides of float32 matmuls and convolutions with constant weights to bfloat16.
  // It halves those weights, and uses the CPU's bfloat16 instructions if it has them.
  bool bfloat16 = false;

  // For a session whose runs take DeviceInterop: kernels read and write the caller's device memory
  // where it lies. Tensors on the host are then copied before and after the step, and not during
  // it.
  bool device_interop = false;
  // Replays each segment as a CUDA graph, which launches faster. While one is being captured, in
  // the second step, synchronising the whole device fails on every thread of the process.
  bool cuda_graphs = false;

  // Named dimensions that stay open within a range; it implies `dynamic_shapes`. If every open one
  // has a range, compilation checks the largest shapes against the budget, and all others then fit.
  std::map<std::string, DimRange> dim_ranges;

  // Each output named here feeds its input on the next run, and both leave the session's ports.
  // State starts empty along its open axis, and otherwise as zeros; see Session::ResetState.
  std::map<std::string, std::string> state;

  // Variables that nothing updates, and whose first values the host has mapped from a file. On the
  // CPU they stay there, and each step reads them as it would a swap file. Others are copied.
  std::set<std::string> borrowed_variables;

  // On an accelerator: keeps the optimizer's state in the host's memory, and updates it there.
  bool offload_optimizer = false;

  // With `shard_weights`: the variables to shard. By default they are those that gradients update,
  // their state, and those of 64 KiB or more that nothing updates.
  std::optional<std::set<std::string>> sharded_variables;
  // With `data_parallel`: variables of which each rank has its own, such as its sums of gradients.
  std::set<std::string> own_variables;

  // For the engine's own layers: that of the model, if it is a saved executable.
  std::shared_ptr<const Precompiled> precompiled;
};

}  // namespace greenroom
