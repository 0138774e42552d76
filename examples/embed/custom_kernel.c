/* A custom op: the k-th smallest element of each row of a matrix.
 *
 * With no argument it builds a graph around the op. Given an ONNX file with a node KthSmallest of
 * the domain com.example, whose input is float32[2, 5], it runs that. */

#include "example.h"

/* Checks a node, infers its output's shape, and asks for room to sort one row. */
static const char* Build(void* user, GrKernelRequest* request) {
  (void)user;
  const DLTensor* x = request->inputs;
  if (request->input_count != 1 || x->ndim != 2 || x->dtype.code != kDLFloat || x->dtype.bits != 32)
    return "KthSmallest takes one float32 matrix";
  int64_t k = 0;
  for (const GrAttribute* a = request->attributes; a != NULL; a = a->next) {
    if (strcmp(a->name, "k") == 0 && a->kind == GR_INT) k = *(const int64_t*)a->value;
  }
  if (k < 0 || k >= x->shape[1]) return "k is outside the row";

  request->outputs[0].dtype = x->dtype;
  request->outputs[0].ndim = 1;
  request->outputs[0].shape[0] = x->shape[0];
  request->workspace_bytes = (uint64_t)x->shape[1] * sizeof(float);
  request->kernel = malloc(sizeof k);
  if (request->kernel == NULL) return "out of memory";
  memcpy(request->kernel, &k, sizeof k);
  return NULL;
}

static int Compare(const void* a, const void* b) {
  return (*(const float*)a > *(const float*)b) - (*(const float*)a < *(const float*)b);
}

/* An op for CUDA would queue its work on launch->stream, and return at once. */
static const char* Launch(void* user, const GrLaunch* launch) {
  (void)user;
  const float* x = launch->inputs[0].data;
  const int64_t* shape = launch->inputs[0].shape;
  float* y = launch->outputs[0].data;
  float* sorted = launch->workspace;
  for (int64_t row = 0; row < shape[0]; ++row) {
    memcpy(sorted, x + row * shape[1], (size_t)shape[1] * sizeof(float));
    qsort(sorted, (size_t)shape[1], sizeof(float), Compare);
    y[row] = sorted[*(const int64_t*)launch->kernel];
  }
  return NULL;
}

static void FreeKernel(void* user, void* kernel) {
  (void)user;
  free(kernel);
}

static GrModel* BuildMedian(const GrCustomOp* custom, const DLTensor* x) {
  const int64_t k = 2;
  const GrAttribute attribute = {sizeof attribute, NULL, "k", GR_INT, &k};
  const GrOp op = {.size = sizeof op, .attributes = &attribute, .custom = custom};
  GrBuilder* builder;
  GrValue value;
  GrModel* model;
  Check(GrBuilderCreate(&builder));
  Check(GrBuilderInput(builder, "x", x, &value));
  Check(GrBuilderOp(builder, &op, &value, 1, &value, 1));
  Check(GrBuilderOutput(builder, "median", value));
  Check(GrBuilderBuild(builder, &model));
  GrBuilderFree(builder);
  return model;
}

int main(int argc, char** argv) {
  const GrCustomOp custom = {.size = sizeof custom,
                             .name = "com.example.KthSmallest",
                             .build = Build,
                             .launch = Launch,
                             .free_kernel = FreeKernel};
  float values[] = {5, 1, 4, 2, 3, 90, 70, 50, 60, 80};
  int64_t shape[] = {2, 5};
  const DLTensor x = Floats(values, 2, shape);
  GrModel* model;
  if (argc > 1) {
    Check(GrModelLoad(argv[1], &custom, &model));
  } else {
    model = BuildMedian(&custom, &x);
  }

  GrEngine* engine;
  GrSession* session;
  DLManagedTensorVersioned* y;
  Check(GrEngineCreate(NULL, &engine));
  Check(GrEngineCompile(engine, model, NULL, &session));
  Check(GrSessionRun(session, &x, 1, NULL, &y, 1));
  PrintAndFree(y, 2);
  GrSessionFree(session);
  GrModelFree(model);
  GrEngineFree(engine);
  return 0;
}
