/* What only the whole library can show: its files, and a child that leaves through exit. It prints
 * nothing unless it fails, and writes into the current folder. */
#define _POSIX_C_SOURCE 200112L

#include <sys/wait.h>
#include <unistd.h>

#include "example.h"

#define EXPECT(condition)                                     \
  do {                                                        \
    if (!(condition)) {                                       \
      fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
      exit(1);                                                \
    }                                                         \
  } while (0)

static int32_t CodeOf(GrStatus* status) {
  const int32_t code = GrStatusCode(status);
  GrStatusFree(status);
  return code;
}

/* Each step doubles a variable that starts at 3, and gives its new value. */
static GrModel* Doubler(const char* name) {
  float three = 3;
  const DLTensor initial = Floats(&three, 0, NULL);
  const GrOp add = {sizeof add, "Add"};
  const GrOp assign = {sizeof assign, "ai.greenroom.Assign"};
  GrBuilder* builder;
  GrValue v, next;
  GrModel* model;
  Check(GrBuilderCreate(&builder));
  Check(GrBuilderVariable(builder, name, &initial, &v));
  Check(GrBuilderOp(builder, &add, (GrValue[]){v, v}, 2, &next, 1));
  Check(GrBuilderOp(builder, &assign, (GrValue[]){v, next}, 2, &next, 1));
  Check(GrBuilderOutput(builder, "new", next));
  Check(GrBuilderBuild(builder, &model));
  GrBuilderFree(builder);
  return model;
}

static float Step(GrSession* session) {
  float value = 0;
  const DLTensor buffer = Floats(&value, 0, NULL);
  const GrRunOptions options = {.size = sizeof options, .outputs = &buffer, .output_count = 1};
  Check(GrSessionRun(session, NULL, 0, &options, NULL, 0));
  return value;
}

/* It is freed after the main thread's thread-local objects, as a static one in C++ would be. */
static GrEngine* engine;
static void FreeEngine(void) { GrEngineFree(engine); }

/* A checkpoint holds the variable of a second graph, and is whole during a run. */
static void SaveAddedGraph(GrSession* session) {
  GrModel* model = Doubler("momentum");
  GrSession* added;
  Check(GrSessionAddGraph(session, model, NULL, &added));
  EXPECT(CodeOf(GrSessionLoadCheckpoint(session, "doubler.safetensors", NULL)) ==
         GR_INVALID_ARGUMENT);
  EXPECT(Step(added) == 6);
  GrRun* run;
  const GrRunOptions endless = {.size = sizeof endless, .steps = INT64_MAX};
  Check(GrSessionStart(session, NULL, 0, &endless, &run));
  Check(GrSessionSaveCheckpoint(session, "both.safetensors", 0));
  GrRunFree(run);
  EXPECT(Step(added) == 12);
  Check(GrSessionLoadCheckpoint(session, "both.safetensors", NULL));
  EXPECT(Step(added) == 12);
  GrSessionFree(added);
  GrModelFree(model);
}

int main(void) {
  atexit(FreeEngine);
  GrModel* model = Doubler("v");
  Check(GrModelSave(model, "doubler.onnx"));
  GrModelFree(model);
  EXPECT(CodeOf(GrModelLoad("missing.onnx", NULL, &model)) == GR_INVALID_ARGUMENT && !model);
  EXPECT(CodeOf(GrModelLoad(NULL, NULL, &model)) == GR_INVALID_ARGUMENT);
  EXPECT(CodeOf(GrModelLoadMapped("missing.onnx", NULL, &model)) == GR_INVALID_ARGUMENT && !model);
  Check(GrModelLoadMapped("doubler.onnx", NULL, &model));
  GrModelFree(model);
  const char* const given[] = {"absent", NULL};
  EXPECT(CodeOf(GrModelLoadWithInputs("doubler.onnx", NULL, given, 2, &model)) ==
         GR_INVALID_ARGUMENT);
  Check(GrModelLoadWithInputs("doubler.onnx", NULL, given, 1, &model));
  GrModelFree(model);
  Check(GrModelLoad("doubler.onnx", NULL, &model));

  GrSession* session;
  int64_t step = 0;
  Check(GrEngineCreate(NULL, &engine));
  Check(GrEngineCompile(engine, model, NULL, &session));
  EXPECT(Step(session) == 6);
  Check(GrSessionSaveCheckpoint(session, "doubler.safetensors", 41));
  EXPECT(Step(session) == 12);
  EXPECT(CodeOf(GrSessionLoadCheckpoint(session, "doubler.onnx", NULL)) == GR_INVALID_ARGUMENT);
  Check(GrSessionLoadCheckpoint(session, "doubler.safetensors", &step));
  EXPECT(step == 41 && Step(session) == 12);

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    DLManagedTensorVersioned* output;
    EXPECT(CodeOf(GrSessionRun(session, NULL, 0, NULL, &output, 1)) == GR_UNAVAILABLE);
    EXPECT(CodeOf(GrSessionSaveCheckpoint(session, "child.safetensors", 0)) == GR_UNAVAILABLE);
    EXPECT(CodeOf(GrEngineTrim(engine, NULL)) == GR_UNAVAILABLE);
    GrSessionFree(session);
    GrEngineFree(engine);
    Check(GrEngineCreate(NULL, &engine));
    Check(GrEngineCompile(engine, model, NULL, &session));
    EXPECT(Step(session) == 6);
  } else {
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    EXPECT(Step(session) == 24);
    SaveAddedGraph(session);
  }
  GrModelFree(model);
  GrSessionFree(session);
  return 0;
}
