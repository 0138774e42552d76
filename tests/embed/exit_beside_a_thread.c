/* main returns while another thread compiles and runs one new shape of a convolution after another.
 * It prints nothing unless it fails. */
#define _POSIX_C_SOURCE 200112L

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "example.h"

enum { kMostRows = 500 };
static float zeros[4 * kMostRows * 9];
static sem_t ran;

static void* Convolve(void* session) {
  for (int64_t turn = 0;; ++turn) {
    int64_t shape[] = {1, 4, 2 + turn % (kMostRows - 2), 9};
    const DLTensor x = Floats(zeros, 4, shape);
    DLManagedTensorVersioned* y;
    Check(GrSessionRun(session, &x, 1, NULL, &y, 1));
    y->deleter(y);
    sem_post(&ran);
  }
  return NULL;
}

int main(void) {
  int64_t open[] = {1, 4, -1, 9};
  int64_t taps[] = {8, 2, 2, 3};
  const int64_t groups = 2;
  const DLTensor type = Floats(NULL, 4, open);
  const DLTensor weights = Floats(zeros, 4, taps);
  const GrAttribute group = {sizeof group, NULL, "group", GR_INT, &groups};
  const GrOp conv = {sizeof conv, "Conv", &group};
  const GrCompileOptions options = {.size = sizeof options, .dynamic_shapes = 1};
  GrBuilder* builder;
  GrValue values[3];
  GrModel* model;
  GrEngine* engine;
  GrSession* session;
  Check(GrBuilderCreate(&builder));
  Check(GrBuilderInput(builder, "x", &type, &values[0]));
  Check(GrBuilderConstant(builder, &weights, &values[1]));
  Check(GrBuilderOp(builder, &conv, values, 2, &values[2], 1));
  Check(GrBuilderOutput(builder, "y", values[2]));
  Check(GrBuilderBuild(builder, &model));
  Check(GrEngineCreate(NULL, &engine));
  Check(GrEngineCompile(engine, model, &options, &session));

  pthread_t thread;
  if (sem_init(&ran, 0, 0) != 0 || pthread_create(&thread, NULL, Convolve, session) != 0) return 1;
  for (int runs = getpid() % 7; runs > 0; --runs) sem_wait(&ran);
  return 0;
}
