#include "examples/graph_runner/prepare.h"

#include <algorithm>
#include <charconv>
#include <random>
#include <ranges>

#include "base/errors.h"
#include "examples/graph_runner/commands.h"
#include "graph/ir/graph.h"
#include "graph/tensor/element.h"
#include "session/saved_options.h"

namespace greenroom::runner {
namespace {

namespace fs = std::filesystem;
using NamedFiles = std::map<std::string, std::string>;

std::optional<std::int64_t> ParseDimension(std::string_view text) {
  std::int64_t size = -1;
  const char* const end = text.data() + text.size();
  const bool whole = std::from_chars(end - text.size(), end, size).ptr == end;
  return whole && size >= 0 ? std::optional(size) : std::nullopt;
}

// Either name may contain "=".
Status ParseState(const Model& model, const std::string& argument, CompileOptions& options) {
  for (const InputSpec& spec : model.inputs()) {
    if (!argument.ends_with("=" + spec.name)) continue;
    const std::string output = argument.substr(0, argument.size() - spec.name.size() - 1);
    if (options.state.emplace(output, spec.name).second) return {};
    return InvalidArgument("--state names the output {} twice", Quoted(output));
  }
  return InvalidArgument("--state {} is not OUTPUT=INPUT for an input of the model",
                         Quoted(argument));
}

bool IsState(const CompileOptions& options, const std::string& input) {
  return std::ranges::count(options.state | std::views::values, input) > 0;
}

Result<NamedFiles> ListInputFolder(const Model& model, const fs::path& folder) {
  std::error_code unreadable;
  if (!fs::is_directory(folder, unreadable))
    return InvalidArgument("{} is not a folder", Quoted(folder.string()));
  NamedFiles given;
  for (size_t i = 0; i <= model.inputs().size(); ++i) {
    fs::path path = folder / Format("input_{}.pb", i);
    if (!fs::exists(path, unreadable) && !fs::exists(path.replace_extension("npy"), unreadable))
      continue;
    if (i == model.inputs().size()) {
      return InvalidArgument("{} is one too many: the model has {} inputs", Quoted(path.string()),
                             i);
    }
    given[model.inputs()[i].name] = path.string();
  }
  if (given.empty() && !model.inputs().empty()) {
    return InvalidArgument("{} has no input_<i>.pb or input_<i>.npy files",
                           Quoted(folder.string()));
  }
  return given;
}

Result<NamedFiles> ListGiven(const Model& model, const Options& options) {
  fs::path folder = options.inputs_folder;
  const fs::path beside = fs::path(options.model).parent_path() / "test_data_set_0";
  if (std::error_code unreadable; folder.empty() && options.inputs.empty() &&
                                  options.dims.empty() && !options.random_inputs &&
                                  fs::is_directory(beside, unreadable)) {
    if (!options.prepared_before) Remark(Format("using the inputs in {}", Quoted(beside.string())));
    folder = beside;
  }
  NamedFiles given;
  for (const std::string& argument : options.inputs) {
    GR_ASSIGN(const auto source, SplitInput(model, argument));
    if (given.contains(source.first))
      return InvalidArgument("input {} is given twice", Quoted(source.first));
    given.insert(source);
  }
  if (!folder.empty()) {
    GR_ASSIGN(NamedFiles from_folder, ListInputFolder(model, folder));
    given.merge(from_folder);
  }
  return given;
}

// Only a model with variables takes batches: of any other's, all outputs but the last would be
// lost.
Result<NamedValues> LoadGiven(const Model& model, const NamedFiles& files,
                              const CompileOptions& options, Batches& batches) {
  const bool trains =
      std::ranges::count(model.graph().values, ValueKind::kVariable, &Value::kind) > 0;
  NamedValues given;
  std::map<std::string, Tensor> fixed;
  for (const InputSpec& spec : model.inputs()) {
    const auto file = files.find(spec.name);
    if (file == files.end()) continue;
    std::optional<Tensor> batch;
    if (trains) {
      GR_ASSIGN(batch, batches.Add(spec, file->second, options.dims));
    }
    if (batch) {
      given[spec.name] = *batch;
    } else if (spec.is_sequence || spec.is_optional) {
      GR_ASSIGN(given[spec.name], LoadValue(file->second, spec));
    } else {
      GR_ASSIGN(const Tensor stored, LoadTensor(file->second));
      GR_ASSIGN(fixed[spec.name], AsInput(stored, spec.name, spec.dtype));
    }
  }
  for (const auto& [name, tensor] : fixed) GR_TRY(batches.CheckBeside(name, tensor));
  given.insert(fixed.begin(), fixed.end());
  return given;
}

// An input that decides shapes and is larger than any list of sizes is data, such as an image,
// which is better computed with than folded.
bool IsData(const Dims& dims) {
  return dims.size() > 1 || (!dims.empty() && dims[0] > std::int64_t{8 * kMaxRank});
}

// Adds the flag that would supply what the library found missing.
Status RequireShapes(const Model& model, const CompileOptions& options, const NamedValues& given) {
  std::vector<std::string> known;
  for (const InputSpec& spec : model.inputs()) {
    if (given.contains(spec.name))
      known.insert(known.end(), spec.dim_names.begin(), spec.dim_names.end());
  }
  for (const InputSpec& spec : model.inputs()) {
    if (given.contains(spec.name) && IsState(options, spec.name))
      return InvalidArgument("input {} is state, and cannot be given", Quoted(spec.name));
    if (given.contains(spec.name) || spec.is_optional || IsState(options, spec.name)) continue;
    if (spec.is_sequence)
      return InvalidArgument("input {} is a sequence; give it with --input, as a .pb file",
                             Quoted(spec.name));
    if (spec.decides_shapes && !IsData(spec.has_rank ? spec.dims : Dims())) {
      return InvalidArgument("the values of input {} decide shapes; give them with --input",
                             Quoted(spec.name));
    }
    for (const std::string& name : spec.dim_names) {
      if (name.empty() || options.dims.contains(name) || options.dim_ranges.contains(name) ||
          std::ranges::count(known, name) > 0)
        continue;
      return InvalidArgument(
          "input {} has shape {}; give it with --input, or its size with --dim {}=N",
          Quoted(spec.name), spec.ShapeToString(), Printable(name));
    }
  }
  return {};
}

// Integers are 0 or 1, which suits indices and masks alike.
Result<Tensor> Noise(const TensorType& type, std::mt19937& random) {
  GR_ASSIGN(Tensor tensor, Tensor::Allocate(type));
  if (type.dtype == DType::kString) return tensor;
  std::normal_distribution<float> normal;
  VisitElementType(type.dtype, [&]<class T>(T) {
    std::generate_n(tensor.data<T>(), tensor.size(), [&] {
      return Convert<T>(IsFloat(type.dtype) ? normal(random) : static_cast<float>(random() % 2));
    });
  });
  return tensor;
}

void FixSizesWithoutRange(const InputSpec& spec, const Dims& given, CompileOptions& options) {
  const auto has_range = [&](const std::string& name) { return options.dim_ranges.contains(name); };
  if (std::ranges::none_of(spec.dim_names, has_range)) {
    options.input_shapes[spec.name] = given;
    return;
  }
  for (size_t axis = 0; axis < std::min(given.size(), spec.dim_names.size()); ++axis) {
    const std::string& name = spec.dim_names[axis];
    if (!name.empty() && !has_range(name)) options.dims.try_emplace(name, given[axis]);
  }
}

// Random inputs have the sizes of the given ones, or else the upper ends of the ranges.
Status DrawWithinRanges(const std::vector<InputSpec>& specs, const CompileOptions& options,
                        NamedValues& given) {
  std::map<std::string, std::int64_t> sizes = options.dims;
  for (const InputSpec& spec : specs) {
    const auto found = given.find(spec.name);
    const Tensor* const tensor =
        found == given.end() ? nullptr : std::get_if<Tensor>(&found->second);
    for (size_t axis = 0;
         tensor != nullptr && axis < std::min(tensor->dims().size(), spec.dim_names.size()); ++axis)
      sizes.try_emplace(spec.dim_names[axis], tensor->dims()[axis]);
  }
  for (const auto& [name, range] : options.dim_ranges) sizes.try_emplace(name, range.highest);
  std::mt19937 random(0);
  for (const InputSpec& spec : specs) {
    Dims dims = spec.dims;
    for (size_t axis = 0; axis < spec.dim_names.size(); ++axis) {
      const std::string& name = spec.dim_names[axis];
      if (!name.empty() && sizes.contains(name)) dims[axis] = sizes[name];
    }
    if (dims == spec.dims || given.contains(spec.name) || spec.is_optional ||
        std::ranges::count(dims, InputSpec::kUnknown) > 0)
      continue;
    GR_ASSIGN(given[spec.name], Noise({spec.dtype, dims}, random));
  }
  return {};
}

}  // namespace

Status ParseDim(const std::string& argument, CompileOptions& options) {
  const size_t equals = argument.rfind('=');
  const std::string_view value = std::string_view(argument).substr(equals + 1);
  const size_t colon = value.find(':');
  const std::optional<std::int64_t> lowest = ParseDimension(value.substr(0, colon));
  const std::optional<std::int64_t> highest = ParseDimension(value.substr(colon + 1));
  if (equals == std::string::npos || !lowest || !highest) {
    return InvalidArgument("--dim {} is not NAME=N or NAME=LOWEST:HIGHEST with sizes of 0 or more",
                           Quoted(argument));
  }
  if (colon == std::string_view::npos) {
    options.dims[argument.substr(0, equals)] = *lowest;
  } else {
    options.dim_ranges[argument.substr(0, equals)] = {*lowest, *highest};
  }
  return {};
}

// A name may contain "=", so the longest one that the argument starts with wins. With one input,
// the name may be left out.
Result<std::pair<std::string, std::string>> SplitInput(const Model& model,
                                                       const std::string& argument) {
  const InputSpec* best = nullptr;
  std::vector<std::string> names;
  for (const InputSpec& spec : model.inputs()) {
    names.push_back(Quoted(spec.name));
    if (argument.starts_with(spec.name + "=") &&
        (best == nullptr || spec.name.size() > best->name.size()))
      best = &spec;
  }
  if (best != nullptr) return std::pair(best->name, argument.substr(best->name.size() + 1));
  if (names.size() == 1 && argument.find('=') == std::string::npos)
    return std::pair(model.inputs()[0].name, argument);
  return InvalidArgument("--input {} is not NAME=FILE for an input of the model, which has {}",
                         Quoted(argument), names.empty() ? "none" : Join(names));
}

Result<NamedValues> LoadInputFolder(const Model& model, const fs::path& folder) {
  GR_ASSIGN(const NamedFiles files, ListInputFolder(model, folder));
  NamedValues given;
  for (const InputSpec& spec : model.inputs()) {
    if (!files.contains(spec.name)) continue;
    GR_ASSIGN(given[spec.name], LoadValue(files.at(spec.name), spec));
  }
  return given;
}

Result<Session> CompileFor(const Engine& engine, Model model, CompileOptions options,
                           const NamedValues& given) {
  GR_TRY(RequireShapes(model, options, given));
  for (const InputSpec& spec : model.inputs()) {
    const auto found = given.find(spec.name);
    const Tensor* const tensor =
        found == given.end() || spec.is_optional ? nullptr : std::get_if<Tensor>(&found->second);
    if (tensor != nullptr && spec.decides_shapes && !IsData(tensor->dims())) {
      options.constant_inputs[spec.name] = *tensor;
    } else {
      options.dynamic_shapes |= spec.decides_shapes;
      if (tensor != nullptr) FixSizesWithoutRange(spec, tensor->dims(), options);
    }
  }
  return engine.Compile(std::move(model), options);
}

Result<Prepared> Prepare(const Engine& engine, const Options& options) {
  GR_ASSIGN(Model model, LoadGivenModel(engine, options));
  return PrepareModel(engine, options, std::move(model));
}

Result<Model> LoadGivenModel(const Engine& engine, const Options& options) {
  LoadOptions loading{.threads = engine.threads(), .map_weights = options.map_weights};
  for (const std::string& argument : options.inputs) {
    if (const size_t end = argument.find('='); end != std::string::npos)
      loading.given_inputs.insert(argument.substr(0, end));
  }
  return LoadModel(options.model, {}, options.engine.swap_directory, loading);
}

Result<Prepared> PrepareModel(const Engine& engine, const Options& options, Model model) {
  CompileOptions compile = options.compile;
  for (const std::string& argument : options.dims) GR_TRY(ParseDim(argument, compile));
  for (const std::string& argument : options.state) GR_TRY(ParseState(model, argument, compile));
  compile = WithSavedOptions(model, std::move(compile));
  if (compile.data_parallel && std::ranges::count(model.output_names(), "loss") > 0)
    compile.averaged_outputs = {"loss"};
  GR_ASSIGN(const NamedFiles files, ListGiven(model, options));
  Batches batches;
  GR_ASSIGN(NamedValues given, LoadGiven(model, files, compile, batches));
  const std::vector<InputSpec> inputs = model.inputs();
  std::optional<Model> kept;
  if (!options.executable_file.empty()) kept = model;
  GR_ASSIGN(Session session, CompileFor(engine, std::move(model), compile, given));
  if (options.random_inputs && !compile.dim_ranges.empty())
    GR_TRY(DrawWithinRanges(inputs, compile, given));
  for (const InputSpec& spec : inputs) {
    if (spec.is_optional) given.try_emplace(spec.name);
  }
  return Prepared{std::move(session), std::move(given), std::move(batches), std::move(kept)};
}

Result<std::vector<RunValue>> InputsInOrder(const Session& session, const NamedValues& given,
                                            bool fill) {
  std::mt19937 random(0);
  std::vector<RunValue> inputs;
  std::vector<std::string> missing;
  for (const auto& [name, type] : session.inputs()) {
    if (const auto found = given.find(name); found != given.end()) {
      inputs.push_back(found->second);
    } else if (fill && std::ranges::count(type.dims, InputSpec::kUnknown) == 0) {
      GR_ASSIGN(inputs.emplace_back(), Noise(type, random));
    } else {
      missing.push_back(Format("{} ({})", Quoted(name), type.ToString()));
    }
  }
  if (missing.empty()) return inputs;
  return InvalidArgument(
      "missing inputs: {}. Give --input NAME=FILE, --inputs DIR or --random-inputs", Join(missing));
}

}  // namespace greenroom::runner
