#include "actors/run/trace.h"

#include <unistd.h>

#include <algorithm>

#include "base/text.h"

namespace greenroom {
namespace {

int ThreadId() {
  static thread_local const int kId = gettid();
  return kId;
}

double Microseconds(Trace::Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

size_t SegmentOf(const Program& program, size_t launch) {
  return std::ranges::upper_bound(program.segments, launch, {}, &Segment::end) -
         program.segments.begin();
}

}  // namespace

void Trace::Mark(Kind kind, size_t subject, Bytes bytes) {
  const Clock::time_point now = Clock::now();
  Add({kind, ThreadId(), subject, bytes, now, now});
}

void Trace::Span(Kind kind, size_t subject, Clock::time_point begin) {
  Add({kind, ThreadId(), subject, {}, begin, Clock::now()});
}

void Trace::Add(const Event& event) {
  const std::scoped_lock lock(mutex_);
  if (events_.size() < kMostEvents) {
    events_.push_back(event);
  } else {
    ++dropped_;
  }
}

std::string Trace::ToJson(const std::vector<std::pair<const Trace*, const Program*>>& traces) {
  size_t dropped = 0;
  Clock::time_point origin = Clock::now();
  for (const auto& [trace, program] : traces) {
    const std::scoped_lock lock(trace->mutex_);
    dropped += trace->dropped_;
    origin = std::min(origin, trace->origin_);
  }
  std::string json =
      Format(R"({{"otherData":{{"format_version":{},"dropped_events":{}}},"traceEvents":[)",
             kFormatVersion, dropped);
  for (const auto& [trace, program] : traces) trace->AppendEvents(*program, origin, json);
  return json + "\n]}\n";
}

// Written piece by piece: a million events as a JSON tree would take gigabytes.
void Trace::AppendEvents(const Program& program, Clock::time_point origin,
                         std::string& json) const {
  const std::scoped_lock lock(mutex_);
  for (const Event& event : events_) {
    json += Format("{}\n{{\"pid\":1,\"tid\":{},\"ts\":{:.3f},", json.back() == '[' ? "" : ",",
                   event.thread, Microseconds(event.begin - origin));
    const double duration = Microseconds(event.end - event.begin);
    const auto instant = [&](std::string_view category, std::string_view name) {
      return Format(R"("ph":"i","s":"t","cat":"{}","name":"{}","args":{{"segment":{}}}}})",
                    category, name, event.subject);
    };
    switch (event.kind) {
      case Kind::kStep:
        json += Format(R"("ph":"i","s":"p","cat":"step","name":"step {}"}})", event.subject);
        break;
      case Kind::kRequest:
        json += instant("request", "SendMemoryAllocReq");
        break;
      case Kind::kCallback:
        json += instant("callback", "OnMemoryAllocFinish");
        break;
      case Kind::kFree:
        json += instant("free", "SendMemoryFreeReq");
        break;
      case Kind::kLaunch: {
        const LaunchInfo& info = program.launch_infos[event.subject];
        json += Format(
            R"("ph":"X","dur":{:.3f},"cat":"launch","name":{},"args":{{"segment":{},"op":{},"kernel":{}}}}})",
            duration, DoubleQuoted(info.name), SegmentOf(program, event.subject),
            DoubleQuoted(info.op), DoubleQuoted(info.implementation));
        break;
      }
      case Kind::kMemory:
        json += Format(
            R"("ph":"C","cat":"memory","name":{},"args":{{"bytes":{}}}}})",
            DoubleQuoted("memory " + program.devices[DeviceId(event.subject)]->name().ToString()),
            event.bytes.count());
        break;
    }
  }
}

}  // namespace greenroom
