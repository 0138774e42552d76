#include "actors/run/trace.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace greenroom {
namespace {

using Json = nlohmann::ordered_json;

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
  // Each event is serialised on its own: a million of them as one JSON tree would take gigabytes.
  const Json header = {{"format_version", kFormatVersion}, {"dropped_events", dropped}};
  std::string json = R"({"otherData":)" + header.dump() + R"(,"traceEvents":[)";
  for (const auto& [trace, program] : traces) trace->AppendEvents(*program, origin, json);
  return json + "\n]}\n";
}

void Trace::AppendEvents(const Program& program, Clock::time_point origin,
                         std::string& json) const {
  const std::scoped_lock lock(mutex_);
  for (const Event& event : events_) {
    Json entry = {{"pid", 1}, {"tid", event.thread}, {"ts", Microseconds(event.begin - origin)}};
    const auto label = [&](const char* phase, const char* category, std::string_view name) {
      entry["ph"] = phase;
      entry["cat"] = category;
      entry["name"] = Printable(name);
    };
    const auto instant = [&](const char* category, const char* name) {
      label("i", category, name);
      entry["s"] = "t";
      entry["args"]["segment"] = event.subject;
    };
    switch (event.kind) {
      case Kind::kStep:
        label("i", "step", Format("step {}", event.subject));
        entry["s"] = "p";
        break;
      case Kind::kRequest:
        instant("request", "SendMemoryAllocReq");
        break;
      case Kind::kCallback:
        instant("callback", "OnMemoryAllocFinish");
        break;
      case Kind::kFree:
        instant("free", "SendMemoryFreeReq");
        break;
      case Kind::kLaunch: {
        const LaunchInfo& info = program.launch_infos[event.subject];
        label("X", "launch", info.name);
        entry["dur"] = Microseconds(event.end - event.begin);
        Json& arguments = entry["args"];
        arguments["segment"] = SegmentOf(program, event.subject);
        arguments["op"] = Printable(info.op);
        arguments["kernel"] = Printable(info.implementation);
        break;
      }
      case Kind::kMemory:
        label("C", "memory",
              "memory " + program.devices[DeviceId(event.subject)]->name().ToString());
        entry["args"]["bytes"] = event.bytes.count();
        break;
    }
    json += json.back() == '[' ? "\n" : ",\n";
    json += entry.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  }
}

}  // namespace greenroom
