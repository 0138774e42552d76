// From the command line to a session and its inputs.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "examples/graph_runner/batches.h"
#include "examples/graph_runner/options.h"

namespace greenroom::runner {

using NamedValues = std::map<std::string, RunValue>;

struct Prepared {
  Session session;
  NamedValues given;  // With the first batch of each of `batches`.
  Batches batches;
  std::optional<Model> model;  // Only for saving an executable.

  // These two are `train`'s. The first takes the steps between two updates, and exchanges no
  // gradients; the second is called after every --eval-every steps but the last.
  std::optional<Session> collector;
  std::function<Status(std::int64_t step)> evaluate;
};

// Loads the model and the inputs that `options` name, and compiles for them.
Result<Prepared> Prepare(const Engine& engine, const Options& options);

// Its two halves.
Result<Model> LoadGivenModel(const Engine& engine, const Options& options);
Result<Prepared> PrepareModel(const Engine& engine, const Options& options, Model model);

// An --input argument as the name of one of the model's inputs, and a path.
Result<std::pair<std::string, std::string>> SplitInput(const Model& model,
                                                       const std::string& argument);

// Compiles for the shapes of `given`, and for the values of the small ones that decide shapes.
Result<Session> CompileFor(const Engine& engine, Model model, CompileOptions options,
                           const NamedValues& given);

// The files input_<i> of `folder`, under the names of the model's inputs.
Result<NamedValues> LoadInputFolder(const Model& model, const std::filesystem::path& folder);

// The session's inputs in order. With `fill`, those that were not given are seeded noise.
Result<std::vector<RunValue>> InputsInOrder(const Session& session, const NamedValues& given,
                                            bool fill);

// Adds an argument of --dim to `options`.
Status ParseDim(const std::string& argument, CompileOptions& options);

}  // namespace greenroom::runner
