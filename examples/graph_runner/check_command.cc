// `check`: ONNX's test folders, each a model.onnx beside test_data_set_* folders.

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "examples/graph_runner/commands.h"
#include "examples/graph_runner/prepare.h"
#include "graph/ir/graph.h"

namespace greenroom::runner {
namespace {

namespace fs = std::filesystem;

bool Exists(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

template <class Predicate>
std::vector<fs::path> SortedEntries(const fs::path& folder, const Predicate& wanted) {
  std::vector<fs::path> paths;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    if (wanted(entry.path())) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

bool IsCase(const fs::path& folder) { return Exists(folder / "model.onnx"); }

template <class T, class Close>
Status CompareElements(const std::vector<T>& actual, const std::vector<T>& expected,
                       const Close& close) {
  size_t wrong = 0;
  size_t first = 0;
  for (size_t i = actual.size(); i-- > 0;) {
    if (close(actual[i], expected[i])) continue;
    ++wrong;
    first = i;
  }
  if (wrong == 0) return {};
  return Failed("{} of {} elements differ; element {} is {}, and {} was expected", wrong,
                actual.size(), first, actual[first], expected[first]);
}

Status Compare(const Tensor& actual, const Tensor& expected, const Options& options) {
  if (actual.type() != expected.type()) {
    return Failed("it is {}, and {} was expected", actual.type().ToString(),
                  expected.type().ToString());
  }
  if (actual.dtype() == DType::kString)
    return CompareElements(actual.ToStrings(), expected.ToStrings(), std::equal_to());
  if (!IsFloat(actual.dtype()) && !IsStorageType(actual.dtype()))
    return CompareElements(actual.ToIntegers(), expected.ToIntegers(), std::equal_to());
  // ONNX's own test runner allows bfloat16 two units in the last place.
  const double rtol =
      actual.dtype() == DType::kBFloat16 ? std::max(options.rtol, 0x1p-6) : options.rtol;
  return CompareElements(actual.ToDoubles(), expected.ToDoubles(), [&](double a, double b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= options.atol + rtol * std::abs(b);
  });
}

Status CompareValues(const RunValue& actual, const RunValue& expected, const Options& options) {
  constexpr const char* kKinds[] = {"an empty optional", "a tensor", "a sequence"};
  if (actual.index() != expected.index())
    return Failed("it is {}, and {} was expected", kKinds[actual.index()],
                  kKinds[expected.index()]);
  if (const auto* const tensor = std::get_if<Tensor>(&actual))
    return Compare(*tensor, std::get<Tensor>(expected), options);
  if (actual.index() == 0) return {};
  const auto& ours = std::get<Sequence>(actual);
  const auto& theirs = std::get<Sequence>(expected);
  if (ours.size() != theirs.size())
    return Failed("it has {} tensors, and {} were expected", ours.size(), theirs.size());
  for (size_t i = 0; i < ours.size(); ++i)
    GR_TRY(Compare(ours[i], theirs[i], options).In(Format("tensor {}", i)));
  return {};
}

Status CheckDataSet(const Engine& engine, const Model& model, const fs::path& folder,
                    const Options& options) {
  GR_ASSIGN(const NamedValues given, LoadInputFolder(model, folder));
  GR_ASSIGN(Session session, CompileFor(engine, model, options.compile, given));
  GR_ASSIGN(const std::vector<RunValue> inputs, InputsInOrder(session, given, /*fill=*/false));
  GR_ASSIGN(const std::vector<RunValue> outputs, session.RunValues(inputs));
  const auto expected_path = [&](size_t i) { return folder / Format("output_{}.pb", i); };
  if (Exists(expected_path(outputs.size())))
    return Failed("more outputs are expected than the model's {}", outputs.size());
  for (size_t i = 0; const std::string& name : model.output_names()) {
    const InputSpec declared = model.graph().output_specs[i].value_or(
        InputSpec{.is_sequence = std::holds_alternative<Sequence>(outputs[i])});
    GR_ASSIGN(const RunValue expected, LoadValue(expected_path(i).string(), declared));
    GR_TRY(CompareValues(outputs[i++], expected, options).In("output " + Quoted(name)));
  }
  return {};
}

Status CheckCase(const Engine& engine, const fs::path& folder, const Options& options) {
  GR_ASSIGN(const Model model, LoadModel((folder / "model.onnx").string()));
  const std::vector<fs::path> data_sets = SortedEntries(folder, [](const fs::path& path) {
    return path.filename().string().starts_with("test_data_set_");
  });
  if (data_sets.empty()) return InvalidArgument("it has no test_data_set_* folder");
  for (const fs::path& data_set : data_sets) {
    GR_TRY(
        CheckDataSet(engine, model, data_set, options).In(Printable(data_set.filename().string())));
  }
  return {};
}

}  // namespace

Status CheckCommand(const Options& options) {
  std::vector<fs::path> cases;
  for (const std::string& folder : options.folders) {
    const std::vector<fs::path> found =
        IsCase(folder) ? std::vector<fs::path>{folder} : SortedEntries(folder, IsCase);
    if (found.empty())
      return InvalidArgument("there is no model.onnx in {} or its subfolders", Quoted(folder));
    cases.insert(cases.end(), found.begin(), found.end());
  }
  GR_ASSIGN(const Engine engine, Engine::Create(options.engine));

  size_t failed = 0;
  size_t refused = 0;
  Status first_refusal;
  for (const fs::path& folder : cases) {
    const Status status = CheckCase(engine, folder, options);
    const std::string name = Printable(folder.string());
    if (status.ok()) {
      Print(Format("PASS {}\n", name));
    } else if (status.code() == StatusCode::kFailed) {
      ++failed;
      Print(Format("FAIL {}: {}\n", name, status.message()));
    } else {
      ++refused;
      first_refusal.Update(status);
      Print(Format("REFUSED {}: {}\n", name, status.message()));
    }
  }
  Print(Format("{} passed, {} failed{}\n", cases.size() - failed - refused, failed,
               refused > 0 ? Format(", {} refused", refused) : ""));
  if (failed > 0) return Failed("{} of {} cases failed", failed, cases.size());
  return first_refusal.In(Format("{} of {} cases could not run; the first", refused, cases.size()));
}

}  // namespace greenroom::runner
