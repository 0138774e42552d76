#include "session/c/boundary.h"
#include "session/c/custom_ops.h"
#include "session/files.h"

namespace greenroom::c {
namespace {

GrStatus* Load(const char* path, const GrCustomOp* custom_ops, const LoadOptions& options,
               GrModel** model) {
  return Call([&]() -> Status {
    GR_CLEAR(model);
    GR_NOT_NULL(path);
    GR_ASSIGN(const std::vector<CustomOp> ops, ReadCustomOps(custom_ops));
    GR_ASSIGN(Model loaded, LoadModel(path, ops, "", options));
    *model = new GrModel{std::move(loaded)};
    return {};
  });
}

}  // namespace

extern "C" {

GrStatus* GrModelLoad(const char* path, const GrCustomOp* custom_ops, GrModel** model) {
  return Load(path, custom_ops, {}, model);
}

GrStatus* GrModelLoadMapped(const char* path, const GrCustomOp* custom_ops, GrModel** model) {
  return Load(path, custom_ops, {.map_weights = true}, model);
}

GrStatus* GrModelLoadWithInputs(const char* path, const GrCustomOp* custom_ops,
                                const char* const* inputs, size_t count, GrModel** model) {
  LoadOptions options;
  GrStatus* const refusal = Call([&]() -> Status {
    GR_CLEAR(model);
    if (count > 0) GR_NOT_NULL(inputs);
    for (const char* const input : std::span(inputs, count)) {
      GR_NOT_NULL(input);
      options.given_inputs.insert(input);
    }
    return {};
  });
  return refusal != nullptr ? refusal : Load(path, custom_ops, options, model);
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
