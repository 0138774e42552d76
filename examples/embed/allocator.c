/* The host's allocator under the engine's pool and budget. */
#define _POSIX_C_SOURCE 200112L

#include "example.h"

/* A pool makes one call at a time, so an allocator that serves one device needs no lock. */
typedef struct {
  uint64_t held;
  uint64_t peak;
} Ledger;

static void* Allocate(void* user, uint64_t bytes, uint64_t alignment) {
  Ledger* ledger = user;
  void* memory;
  if (posix_memalign(&memory, alignment, bytes) != 0) return NULL;
  ledger->held += bytes;
  if (ledger->held > ledger->peak) ledger->peak = ledger->held;
  return memory;
}

static void Release(void* user, void* memory, uint64_t bytes) {
  ((Ledger*)user)->held -= bytes;
  free(memory);
}

int main(void) {
  Ledger ledger = {0, 0};
  const GrAllocator allocator = {
      .size = sizeof allocator, .user = &ledger, .allocate = Allocate, .release = Release};
  const GrEngineOptions options = {
      .size = sizeof options, .memory_budget = 4096, .allocators = &allocator};
  GrEngine* engine;
  Check(GrEngineCreate(&options, &engine));
  RunSmallGraph(engine, "cpu");
  GrEngineFree(engine);
  printf("peak %lu bytes, %lu left\n", (unsigned long)ledger.peak, (unsigned long)ledger.held);
  return 0;
}
