#pragma once

#include "device/registry.h"
#include "session/engine.h"
#include "tests/cuda/emulated_gpus.h"
#include "tests/support/expect.h"

namespace greenroom::test {

// An engine whose "cuda" is the emulator, which must outlive it and its sessions.
inline Engine EmulatedEngine(const cuda::EmulatedCuda& emulator,
                             const EngineOptions& options = {.threads = 2}) {
  Engine engine = Ok(Engine::Create(options));
  Ok(engine.registry().RegisterBackend("cuda", cuda::MakeBackend(emulator.api())));
  return engine;
}

}  // namespace greenroom::test
