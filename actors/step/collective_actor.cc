#include "actors/step/collective_actor.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "device/thread_stream.h"
#include "graph/ir/digest.h"

namespace greenroom {
namespace {

struct CollectiveStream final : ThreadStream {
  std::unique_ptr<Stream> device_stream;  // Null for collectives in host memory.
};

const CollectiveKernel& KernelOf(const Program& program, const Segment& segment) {
  return dynamic_cast<const CollectiveKernel&>(*program.planned.launches[segment.begin].kernel);
}

Intent IntentOf(const Program& program) {
  Intent intent{.graph = program.graph_digest};
  Digest exchanges;
  for (const Segment& segment : program.segments) {
    if (!segment.collective) continue;
    exchanges.Add(KernelOf(program, segment).digest());
    intent.bytes += KernelOf(program, segment).size().count();
    ++intent.count;
  }
  Digest shapes;
  for (const TensorType& input : program.planned.inputs) shapes.Add(input);
  for (const Program::Port& variable : program.variables) shapes.Add(variable.type);
  intent.exchanges = exchanges.value();
  intent.shapes = shapes.value();
  return intent;
}

}  // namespace

CollectiveActor::CollectiveActor(StepState& step, SegmentId id)
    : MemoryAwareActor(step, id), kernel_(KernelOf(step.program, segment())) {
  if (&*std::ranges::find(step.program.segments, true, &Segment::collective) == &segment())
    intent_ = IntentOf(step.program);
}

Result<std::unique_ptr<Stream>> CollectiveActor::MakeStream(const Program& program,
                                                            const Segment& segment) {
  auto stream = std::make_unique<CollectiveStream>();
  if (KernelOf(program, segment).on_device()) {
    GR_ASSIGN(stream->device_stream, program.devices.front()->device().CreateStream());
  }
  return stream;
}

Status CollectiveActor::LaunchOn(Stream& stream) {
  auto& own = dynamic_cast<CollectiveStream&>(stream);
  own.Post([this, device_stream = own.device_stream.get()] {
    Run& run = *step().run;
    if (run.failed()) return Status();
    const Trace::Clock::time_point begin = Trace::Clock::now();
    Status status = Exchange(device_stream);
    if (step().trace != nullptr) step().trace->Span(Trace::Kind::kLaunch, segment().begin, begin);
    if (status.code() == StatusCode::kCancelled)
      run.Annotate(Format("{} was waiting for other ranks", step().program.Describe(segment())));
    return status;
  });
  return {};
}

Status CollectiveActor::Exchange(Stream* device_stream) {
  StepState& state = step();
  const Program& program = state.program;
  Communicator& communicator = *program.communicator;
  const Communicator::Watch watch{device_stream, [&] { return state.run->failed(); },
                                  [&] { state.scratch_forfeited = true; }};
  if (intent_) {
    GR_TRY(Agree(communicator, "comparing the ranks' graphs", *intent_, watch.unwanted));
    state.agreed = true;
  }

  const std::span<const Address> addresses = state.sizes().AddressesOf(segment().begin);
  Collective collective = kernel_.Prepare(state.Resolve(addresses[0]), state.Resolve(addresses[1]),
                                          communicator.ranks());
  const std::string name = program.Describe(segment());
  if (device_stream == nullptr) return communicator.Run(name, collective, watch);
  collective.stream = device_stream->handle();
  return device_stream->Launch(name, [&] { return communicator.Run(name, collective, watch); });
}

}  // namespace greenroom
