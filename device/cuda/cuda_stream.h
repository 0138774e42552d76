#pragma once

#include <memory>

#include "device/cuda/context.h"
#include "device/cuda/event_pool.h"
#include "device/cuda/open_gpu.h"
#include "device/cuda/pinned_pool.h"
#include "device/stream.h"

namespace greenroom::cuda {

// What the streams of one GPU share.
struct StreamResources {
  std::shared_ptr<Context> context;
  std::shared_ptr<OpenGpu> gpu;
  std::shared_ptr<EventPool> events;
  std::shared_ptr<const PinnedPool> pinned;
};

// A LaunchTarget that is not ordered with the default stream. It takes a cuDNN handle at its first
// launch and a staging buffer at its first copy. Its destructor waits for its work and for its
// completion callbacks, so a callback must not destroy it.
Result<std::unique_ptr<Stream>> MakeStream(const StreamResources& resources);

}  // namespace greenroom::cuda
