#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/io/onnx/load_options.h"
#include "graph/ir/custom_op.h"
#include "graph/ir/model.h"
#include "graph/tensor/run_value.h"
#include "graph/tensor/tensor.h"

namespace greenroom {

class Session;

// Reads an ONNX file, with its external data.
Result<Model> LoadModel(const std::string& path);
// A node outside ONNX's default domain runs the custom op called "<domain>.<op>", or else "<op>".
// With a `swap_directory`, the weights pass into nameless files there and are never in memory
// whole.
Result<Model> LoadModel(const std::string& path, const std::vector<CustomOp>& custom_ops,
                        const std::string& swap_directory = "", const LoadOptions& options = {});
// As LoadModel, for the contents of an ONNX file that has no external data. The model copies what
// it needs, so `bytes` may be freed after the call, and LoadOptions::map_weights has no effect.
Result<Model> LoadModelFromMemory(std::span<const std::byte> bytes,
                                  const std::vector<CustomOp>& custom_ops = {},
                                  const std::string& swap_directory = "",
                                  const LoadOptions& options = {});

// Writes an ONNX file that LoadModel reads back, with its metadata, its variables' first values and
// its control edges. It replaces the file whole or not at all. Weights of over 256 MiB in all go
// into "<path>.<checksum>.data". A custom op is saved by its name, and LoadModel needs it again.
Status SaveModel(const std::string& path, const Model& model);

// As SaveModel, for the model that `session` was compiled from, with the variables' present values,
// the options that decide results, and the weights as the session has packed them so far. Loaded
// with LoadOptions::map_weights, it compiles without reading or packing those again.
Status SaveExecutable(const std::string& path, const Model& model, Session& session);

// As SaveModel, but each initializer or variable of `model` is a plain initializer, with the
// present value of the session's variable of that name if there is one. So a model for inference
// takes the weights that the session has trained, and any ONNX runtime can run the file.
// With sharded variables every rank must call it, and rank 0 writes the file.
Status ExportModel(const std::string& path, const Model& model, Session& session);

struct Checkpoint {
  std::int64_t step = 0;
  std::map<std::string, Tensor> variables;
  std::int64_t batches = 0;  // As in TrainingPosition.
};

struct TrainingPosition {
  std::int64_t step = 0;
  std::int64_t batches = 0;  // What the steps so far have taken, on all ranks together.
};

// Writes `step` and the variables of the session, and of every graph added to it, as safetensors.
// It replaces the file whole or not at all. A run in the background pauses between two steps
// meanwhile, so all values are of one step.
// With sharded variables every rank must call it, and rank 0 writes the whole state.
Status SaveCheckpoint(const std::string& path, Session& session, std::int64_t step = 0);
Status SaveCheckpoint(const std::string& path, Session& session, const TrainingPosition& position);
// Refuses a file of ours in which any byte has changed. It also reads other tools' safetensors.
Result<Checkpoint> ReadCheckpoint(const std::string& path);
// Sets every variable and returns the step. A file that is damaged, or whose names and types are
// not exactly the session's, changes nothing. A rank takes its part of what is sharded.
Result<std::int64_t> LoadCheckpoint(const std::string& path, Session& session);
Result<TrainingPosition> ResumeFromCheckpoint(const std::string& path, Session& session);

struct LoadedWeights {
  std::vector<std::string> missing;  // Variables that the file lacks, which keep their values.
  std::vector<std::string> unused;   // The file's tensors that are no variable's.
};

// Sets the variables that any safetensors file has by name, a checkpoint included, and converts
// between floating-point types. A file that is damaged, or in which a shape differs, changes
// nothing.
Result<LoadedWeights> LoadWeights(const std::string& path, Session& session);

// The extension picks the format: .npy for NumPy's, .pb for an ONNX TensorProto. Saving replaces
// the file whole or not at all; `name` goes into a .pb file.
Result<Tensor> LoadTensor(const std::string& path);
Status SaveTensor(const std::string& path, const Tensor& tensor, const std::string& name = "");

// As LoadTensor, but a .pb file is a SequenceProto or an OptionalProto if `spec` says so.
Result<RunValue> LoadValue(const std::string& path, const InputSpec& spec);

// The ops that LoadModel accepts, sorted.
std::vector<std::string> SupportedOps();

}  // namespace greenroom
