/* Runs a graph, and then a single op, on the device of plugin.c. Usage: plugin_host PLUGIN */

#include "example.h"

int main(int argc, char** argv) {
  const GrEngineOptions options = {.size = sizeof options,
                                   .plugins = (const char* const*)argv + 1,
                                   .plugin_count = (size_t)argc - 1};
  GrEngine* engine;
  Check(GrEngineCreate(&options, &engine));
  RunSmallGraph(engine, "toy"); /* A warning says that the host runs Neg. */

  float values[] = {1, 2, 3};
  int64_t shape[] = {3};
  /* With no deleter, the tensor is lent. */
  DLManagedTensorVersioned lent = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                                   .dl_tensor = Floats(values, 1, shape)};
  const GrOp add = {.size = sizeof add, .name = "Add", .device = "toy"};
  GrTensor *x, *sum;
  DLManagedTensorVersioned* read;
  Check(GrTensorCreate(&lent, &x));
  Check(GrEngineRunOp(engine, &add, (GrTensor*[]){x, x}, 2, &sum, 1));
  Check(GrTensorRead(sum, &read)); /* Until here, the sum was only on the device. */
  PrintAndFree(read, 3);
  GrTensorFree(sum);
  GrTensorFree(x);
  GrEngineFree(engine);
  return 0;
}
