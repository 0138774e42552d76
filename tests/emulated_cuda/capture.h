// Stream capture, as the calls that take part in it or that break it see it. The machine's mutex
// guards everything here, and the functions throw a Refusal.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <thread>
#include <vector>

#include "tests/emulated_cuda/machine.h"

namespace greenroom::cuda::emulated {

struct GraphNode {
  std::shared_ptr<const Work> work;
  std::size_t branch;              // Which of the capture's streams it came from.
  std::vector<std::size_t> after;  // Earlier nodes.
};

struct Capture {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  bool invalidated = false;
  bool ended = false;
  std::vector<StreamState*> streams;  // The one that began it, then those that joined.
  std::vector<GraphNode> nodes;
};

void CaptureWork(StreamState& stream, std::shared_ptr<const Work> work);
// `stream` waits for an event. One of the two is part of a capture.
void CaptureWait(StreamState& stream, const CapturePoint& event);

void RefuseIfInvalidated(const Capture& capture);
// Invalidates the capture, if there is one, and refuses the call.
void RefuseIfCaptured(const CapturePoint& point, CUresult error, const char* why);
// For calls that allocate, wait or query, which no graph could repeat.
void RefuseIfUnsafe(Machine& machine);
// For a use of the legacy default stream, which would depend on any blocking stream.
void RefuseImplicitCapture(Machine& machine, int device);

}  // namespace greenroom::cuda::emulated
