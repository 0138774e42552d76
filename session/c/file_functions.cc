#include "session/c/boundary.h"
#include "session/c/custom_ops.h"
#include "session/files.h"

namespace greenroom::c {
namespace {

// `load` takes what LoadModel does after its path.
template <class Loader>
GrStatus* Load(const GrLoadOptions* from, GrModel** model, const Loader& load) {
  return Call([&]() -> Status {
    GR_CLEAR(model);
    GR_ASSIGN(const GrLoadOptions given, ReadStruct(from, "GrLoadOptions"));
    GR_ASSIGN(const std::vector<CustomOp> ops, ReadCustomOps(given.custom_ops));
    GR_ASSIGN(const auto inputs, Strings(given.inputs, given.input_count, "inputs"));
    const std::uint32_t threads =
        std::clamp<std::uint32_t>(given.threads, 1, EngineOptions::kMostThreads);
    const LoadOptions options{
        static_cast<int>(threads), given.map_weights != 0, {inputs.begin(), inputs.end()}};
    GR_ASSIGN(Model loaded,
              load(ops, given.swap_directory == nullptr ? "" : given.swap_directory, options));
    *model = new GrModel{std::move(loaded)};
    return {};
  });
}

}  // namespace

extern "C" {

GrStatus* GrModelLoadWithOptions(const char* path, const GrLoadOptions* options, GrModel** model) {
  return Load(options, model, [&](const auto&... rest) -> Result<Model> {
    GR_NOT_NULL(path);
    return LoadModel(path, rest...);
  });
}

GrStatus* GrModelLoadFromMemory(const void* data, size_t bytes, const GrLoadOptions* options,
                                GrModel** model) {
  return Load(options, model, [&](const auto&... rest) -> Result<Model> {
    GR_NOT_NULL(data);
    return LoadModelFromMemory({static_cast<const std::byte*>(data), bytes}, rest...);
  });
}

GrStatus* GrModelLoad(const char* path, const GrCustomOp* custom_ops, GrModel** model) {
  return GrModelLoadWithInputs(path, custom_ops, nullptr, 0, model);
}

GrStatus* GrModelLoadMapped(const char* path, const GrCustomOp* custom_ops, GrModel** model) {
  const GrLoadOptions options{.size = sizeof options, .custom_ops = custom_ops, .map_weights = 1};
  return GrModelLoadWithOptions(path, &options, model);
}

GrStatus* GrModelLoadWithInputs(const char* path, const GrCustomOp* custom_ops,
                                const char* const* inputs, size_t count, GrModel** model) {
  const GrLoadOptions options{sizeof options, custom_ops, inputs, count};
  return GrModelLoadWithOptions(path, &options, model);
}

GrStatus* GrModelSave(const GrModel* model, const char* path) {
  return Call([&]() -> Status {
    GR_NOT_NULL(model);
    GR_NOT_NULL(path);
    return SaveModel(path, model->model);
  });
}

GrStatus* GrSessionSaveExecutable(GrSession* session, const GrModel* model, const char* path) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_NOT_NULL(model);
    GR_NOT_NULL(path);
    GR_TRY(session->witness.Check());
    return SaveExecutable(path, model->model, session->session);
  });
}

GrStatus* GrSessionExportModel(GrSession* session, const GrModel* model, const char* path) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_NOT_NULL(model);
    GR_NOT_NULL(path);
    GR_TRY(session->witness.Check());
    return ExportModel(path, model->model, session->session);
  });
}

GrStatus* GrSessionLoadWeights(GrSession* session, const char* path,
                               void (*visit)(void* user, int32_t what, const char* name),
                               void* user) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_NOT_NULL(path);
    GR_TRY(session->witness.Check());
    GR_ASSIGN(const LoadedWeights loaded, LoadWeights(path, session->session));
    if (visit == nullptr) return {};
    for (const std::string& name : loaded.missing) visit(user, GR_MISSING, name.c_str());
    for (const std::string& name : loaded.unused) visit(user, GR_UNUSED, name.c_str());
    return {};
  });
}

GrStatus* GrSessionSaveCheckpoint(GrSession* session, const char* path, int64_t step) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_NOT_NULL(path);
    GR_TRY(session->witness.Check());
    return SaveCheckpoint(path, session->session, step);
  });
}

GrStatus* GrSessionLoadCheckpoint(GrSession* session, const char* path, int64_t* step) {
  return Call([&]() -> Status {
    GR_NOT_NULL(session);
    GR_NOT_NULL(path);
    GR_TRY(session->witness.Check());
    GR_ASSIGN(const std::int64_t saved, LoadCheckpoint(path, session->session));
    if (step != nullptr) *step = saved;
    return {};
  });
}

}  // extern "C"
}  // namespace greenroom::c
