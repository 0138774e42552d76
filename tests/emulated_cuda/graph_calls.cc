// Stream capture and graph replay.
#include <algorithm>

#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/capture.h"

namespace greenroom::cuda::emulated {
namespace {

struct Graph : Object {
  int device = 0;
  std::size_t branches = 1;
  std::vector<GraphNode> nodes;
};

struct ExecutableGraph : Object {
  std::shared_ptr<const Graph> graph;
  // Branches but the first replay on streams of their own, so that a race between them shows.
  std::vector<StreamState*> side_streams;
  Clock last_launch;
};

bool AllLeadTo(const std::vector<GraphNode>& nodes, const std::vector<std::size_t>& ends) {
  std::vector<char> reached(nodes.size());
  for (const std::size_t end : ends) reached[end] = 1;
  for (std::size_t i = nodes.size(); i-- > 0;) {
    if (reached[i] == 0) return false;
    for (const std::size_t earlier : nodes[i].after) reached[earlier] = 1;
  }
  return true;
}

// Which captures forbid this thread the calls that no graph could repeat.
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void ExchangeMode(Call& /*call*/, CUstreamCaptureMode* mode) { std::swap(Out(mode), thread_mode); }

// It fails during any capture, whatever the modes.
void SynchronizeContext(Call& call) {
  const int device = call.Device();
  for (const auto& capture : call.machine.captures) {
    if (capture->streams.front()->device != device) continue;
    RefuseIfCaptured({capture}, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "a stream of the context is being captured");
  }
  ++call.machine.counters.device_synchronizations;
  const Clock queued = call.machine.Queued(device);
  call.Await(queued);
  call.machine.known_to_host.Join(queued);
}

void BeginCapture(Call& call, CUstream handle, CUstreamCaptureMode mode) {
  Require(handle != nullptr && handle != CU_STREAM_LEGACY, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
          "the legacy default stream cannot be captured");
  StreamState& stream = call.OwnStream(handle);
  Require(stream.captured.capture == nullptr, CUDA_ERROR_ILLEGAL_STATE,
          "the stream is being captured already");
  auto capture = std::make_shared<Capture>();
  capture->mode = mode;
  capture->thread = std::this_thread::get_id();
  capture->streams = {&stream};
  stream.captured = {capture};
  call.machine.captures.push_back(std::move(capture));
}

void EndCapture(Call& call, CUstream handle, CUgraph* result) {
  Out(result) = nullptr;
  call.DeviceEvenIfLost();
  StreamState& stream =
      handle == CU_STREAM_PER_THREAD ? call.Stream(handle) : *call.Find<StreamState>(handle);
  const CapturePoint end = stream.captured;
  Require(end.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
  Capture& capture = *end.capture;
  if (capture.streams.front() != &stream) {
    RefuseIfCaptured(end, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began the capture");
  }
  capture.ended = true;
  for (StreamState* member : capture.streams) member->captured = {};
  std::erase(call.machine.captures, end.capture);

  call.RefuseIfLost(stream.device);
  Require(capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              capture.thread == std::this_thread::get_id(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
  RefuseIfInvalidated(capture);
  Require(AllLeadTo(capture.nodes, end.nodes), CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
          "a stream that joined the capture has work that the first one does not wait for");
  auto graph = std::make_shared<Graph>();
  graph->device = stream.device;
  graph->branches = capture.streams.size();
  graph->nodes = std::move(capture.nodes);
  *result = call.Add<CUgraph>(std::move(graph));
  ++call.machine.counters.captures;
}

void Instantiate(Call& call, CUgraphExec* result, CUgraph handle, std::uint64_t flags) {
  call.Device();
  Out(result) = nullptr;
  RequireValue(flags < 16 && (flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) == 0,
               "these flags are not allowed here");
  auto executable = std::make_shared<ExecutableGraph>();
  executable->graph = call.Find<Graph>(handle, CUDA_ERROR_INVALID_VALUE);
  for (std::size_t i = 1; i < executable->graph->branches; ++i) {
    executable->side_streams.push_back(
        call.machine.AddStream(executable->graph->device, false).get());
  }
  *result = call.Add<CUgraphExec>(std::move(executable));
}

void LaunchGraph(Call& call, CUgraphExec handle, CUstream stream_handle) {
  StreamState& stream = call.OwnStream(stream_handle);
  const auto executable = call.Find<ExecutableGraph>(handle, CUDA_ERROR_INVALID_VALUE);
  RefuseIfCaptured(stream.captured, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   "a graph cannot be launched into a capture");
  RequireValue(executable->graph->device == stream.device, "the graph is of another context");
  if (call.machine.failed_launch.Fires()) Refuse(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);

  call.machine.OrderWithDefaultStream(stream);
  stream.clock.Join(executable->last_launch);
  for (StreamState* side : executable->side_streams) side->clock.Join(stream.clock);
  std::vector<Clock> clocks;
  for (const GraphNode& node : executable->graph->nodes) {
    StreamState& branch = node.branch == 0 ? stream : *executable->side_streams[node.branch - 1];
    for (const std::size_t earlier : node.after) branch.clock.Join(clocks[earlier]);
    call.machine.Enqueue(branch, node.work);
    clocks.push_back(branch.clock);
  }
  for (const StreamState* side : executable->side_streams) stream.clock.Join(side->clock);
  executable->last_launch = stream.clock;
  ++call.machine.counters.graph_launches;
}

void DestroyGraph(Call& call, CUgraph handle) {
  call.DeviceEvenIfLost();
  call.Remove<Graph>(handle, CUDA_ERROR_INVALID_VALUE);
}

void DestroyExecutable(Call& call, CUgraphExec handle) {
  call.DeviceEvenIfLost();
  const auto executable = call.Remove<ExecutableGraph>(handle, CUDA_ERROR_INVALID_VALUE);
  for (StreamState* side : executable->side_streams) Machine::RetireStream(*side);
}

}  // namespace

void CaptureWork(StreamState& stream, std::shared_ptr<const Work> work) {
  Capture& capture = *stream.captured.capture;
  RefuseIfInvalidated(capture);
  const std::size_t branch = std::ranges::find(capture.streams, &stream) - capture.streams.begin();
  capture.nodes.push_back({std::move(work), branch, std::move(stream.captured.nodes)});
  stream.captured.nodes = {capture.nodes.size() - 1};
}

void CaptureWait(StreamState& stream, const CapturePoint& event) {
  CapturePoint& point = stream.captured;
  if (event.capture == nullptr || event.capture->ended) {
    RefuseIfCaptured(point, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                     "a capture cannot wait for an event from outside it");
    Refuse(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture that has ended");
  }
  RefuseIfInvalidated(*event.capture);
  if (point.capture == nullptr) {
    point.capture = event.capture;
    point.capture->streams.push_back(&stream);
  } else if (point.capture != event.capture) {
    event.capture->invalidated = true;
    RefuseIfCaptured(point, CUDA_ERROR_STREAM_CAPTURE_MERGE, "it would merge two captures");
  }
  point.nodes.insert(point.nodes.end(), event.nodes.begin(), event.nodes.end());
}

void RefuseIfInvalidated(const Capture& capture) {
  if (capture.invalidated) Refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

void RefuseIfCaptured(const CapturePoint& point, CUresult error, const char* why) {
  if (point.capture == nullptr) return;
  point.capture->invalidated = true;
  Refuse(error, why);
}

void RefuseIfUnsafe(Machine& machine) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& capture : machine.captures) {
    if (capture->thread == std::this_thread::get_id()
            ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode) {
      RefuseIfCaptured({capture}, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                       "it is not allowed during a capture");
    }
  }
}

void RefuseImplicitCapture(Machine& machine, int device) {
  for (const auto& stream : machine.streams) {
    if (stream->device == device && stream->blocking) {
      RefuseIfCaptured(stream->captured, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                       "the legacy default stream would depend on a capture");
    }
  }
}

void BindGraphCalls(Api& api) {
  GR_BIND(cuThreadExchangeStreamCaptureMode, ExchangeMode);
  GR_BIND(cuCtxSynchronize, SynchronizeContext);
  GR_BIND(cuStreamBeginCapture, BeginCapture);
  GR_BIND(cuStreamEndCapture, EndCapture);
  GR_BIND(cuGraphInstantiateWithFlags, Instantiate);
  GR_BIND(cuGraphLaunch, LaunchGraph);
  GR_BIND(cuGraphDestroy, DestroyGraph);
  GR_BIND(cuGraphExecDestroy, DestroyExecutable);
}

}  // namespace greenroom::cuda::emulated
