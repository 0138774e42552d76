/* What the examples share: an end to errors, and a small graph. */
#ifndef EXAMPLE_H_
#define EXAMPLE_H_

#include <greenroom.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void Check(GrStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "error %d: %s\n", GrStatusCode(status), GrStatusMessage(status));
  GrStatusFree(status);
  exit(1);
}

/* A row-major float32 tensor on the host; or its type, if `data` is NULL. */
static inline DLTensor Floats(float* data, int32_t ndim, int64_t* shape) {
  const DLTensor tensor = {data, {kDLCPU, 0}, ndim, {kDLFloat, 32, 1}, shape, NULL, 0};
  return tensor;
}

/* Prints the first `count` elements of an output, and frees it. */
static inline void PrintAndFree(DLManagedTensorVersioned* output, int count) {
  for (int i = 0; i < count; ++i) printf("%g ", ((const float*)output->dl_tensor.data)[i]);
  printf("\n");
  output->deleter(output);
}

/* Runs y = Relu(Neg(x + x)) on `device`, and prints y. */
static inline void RunSmallGraph(GrEngine* engine, const char* device) {
  float values[] = {-2, -1, 1, 2};
  int64_t shape[] = {4};
  const DLTensor x = Floats(values, 1, shape);
  const char* const ops[] = {"Add", "Neg", "Relu"};

  GrBuilder* builder;
  GrValue inputs[2];
  Check(GrBuilderCreate(&builder));
  Check(GrBuilderInput(builder, "x", &x, &inputs[0]));
  inputs[1] = inputs[0];
  for (int i = 0; i < 3; ++i) {
    const GrOp op = {sizeof op, ops[i]};
    Check(GrBuilderOp(builder, &op, inputs, i == 0 ? 2 : 1, &inputs[0], 1));
  }
  Check(GrBuilderOutput(builder, "y", inputs[0]));

  GrModel* model;
  GrSession* session;
  DLManagedTensorVersioned* y;
  const GrCompileOptions options = {sizeof options, device};
  Check(GrBuilderBuild(builder, &model));
  Check(GrEngineCompile(engine, model, &options, &session));
  Check(GrSessionRun(session, &x, 1, NULL, &y, 1));
  PrintAndFree(y, 4);
  GrSessionFree(session);
  GrModelFree(model);
  GrBuilderFree(builder);
}

#endif /* EXAMPLE_H_ */
