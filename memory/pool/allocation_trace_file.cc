// The two kinds of trace file. Both are JSON, read as a stream of tokens, because a profiler's
// trace can be hundreds of megabytes of which little concerns memory.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/file.h"
#include "memory/pool/allocation_trace.h"

namespace greenroom {
namespace {

using Json = nlohmann::json;
using Kind = AllocationEvent::Kind;

constexpr std::string_view kFormat = "greenroom-allocations";
constexpr std::uint64_t kVersion = 1;
constexpr Bytes kMaxFile = Bytes::MiB(4096);
constexpr Bytes kMaxBlock = Bytes(std::uint64_t{1} << 48);
constexpr size_t kMaxDepth = 64;

// The scalars of one object and of the objects inside it, by key. Events have only a few.
class Fields {
 public:
  void Set(const std::string& key, Json value) { values_.insert_or_assign(key, std::move(value)); }
  bool Has(std::string_view key) const { return values_.contains(key); }
  const Json& operator[](std::string_view key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? absent_ : found->second;
  }
  bool Is(std::string_view key, std::string_view text) const {
    const auto* const value = (*this)[key].get_ptr<const std::string*>();
    return value != nullptr && *value == text;
  }
  Result<std::uint64_t> Count(std::string_view key) const {
    if ((*this)[key].is_number_unsigned()) return (*this)[key].get<std::uint64_t>();
    return InvalidArgument("\"{}\" must be a whole number, zero or more", key);
  }

 private:
  std::map<std::string, Json, std::less<>> values_;
  Json absent_;
};

Result<Bytes> BlockSize(std::uint64_t count) {
  if (Bytes(count) <= kMaxBlock) return Bytes(count);
  return InvalidArgument("a block of {} bytes is larger than {}", count, kMaxBlock.ToString());
}

Result<AllocationEvent> OurEvent(const Fields& fields) {
  if (fields.Has("allocate") == fields.Has("free")) {
    return InvalidArgument(R"(an event must have one of "allocate" and "free")");
  }
  AllocationEvent event = {fields.Has("free") ? Kind::kFree : Kind::kAllocate};
  GR_ASSIGN(event.block, fields.Count(event.kind == Kind::kFree ? "free" : "allocate"));
  if (event.kind == Kind::kFree) return event;
  GR_ASSIGN(const std::uint64_t count, fields.Count("bytes"));
  GR_ASSIGN(event.size, BlockSize(count));
  if (!fields.Has("persistent")) return event;
  if (!fields["persistent"].is_boolean()) {
    return InvalidArgument("\"persistent\" must be true or false");
  }
  if (fields["persistent"].get<bool>()) event.lifetime = Lifetime::kPersistent;
  return event;
}

// The "[memory]" events of PyTorch's profiler, which lists each thread's events separately.
class ProfilerEvents {
 public:
  Status Add(const Fields& fields) {
    const Json& bytes = fields["Bytes"];
    if (!bytes.is_number_integer() || !fields["Addr"].is_number_integer() ||
        !fields["ts"].is_number()) {
      return InvalidArgument(R"(a "[memory]" event must have numbers "Bytes", "Addr" and "ts")");
    }
    if (bytes == 0) return {};
    AllocationEvent event = {.kind = bytes.is_number_unsigned() ? Kind::kAllocate : Kind::kFree,
                             .block = fields["Addr"].get<std::uint64_t>()};
    if (event.kind == Kind::kAllocate) {
      GR_ASSIGN(event.size, BlockSize(bytes.get<std::uint64_t>()));
    }
    Device& device = devices_[DeviceOf(fields)];
    device.allocated += event.size;
    device.events.emplace_back(fields["ts"].get<double>(), event);
    return {};
  }

  Result<AllocationTrace> Finish() {
    if (devices_.empty()) {
      return InvalidArgument(
          "this Chrome trace has no \"[memory]\" events; record it with PyTorch's profiler and "
          "profile_memory=True");
    }
    auto& [name, device] = *std::ranges::max_element(
        devices_, {}, [](const auto& entry) { return entry.second.allocated; });
    std::ranges::stable_sort(device.events, {}, &Timed::first);
    // The profiler sees the free of a block from before it began, and misses the frees on threads
    // that it does not follow; an address that is handed out again shows such a free.
    AllocationRecorder recorder(kMaxTraceEvents);
    for (const auto& [time, event] : device.events) {
      recorder.Add({.kind = Kind::kFree, .block = event.block});
      recorder.Add(event);
    }
    AllocationTrace trace = recorder.trace();
    trace.device = name;
    return trace;
  }

 private:
  using Timed = std::pair<double, AllocationEvent>;
  struct Device {
    Bytes allocated;
    std::vector<Timed> events;
  };

  static std::string DeviceOf(const Fields& fields) {
    const auto number = [&](std::string_view key) {
      return fields[key].is_number_unsigned() ? fields[key].get<std::uint64_t>() : 0;
    };
    const std::uint64_t type = number("Device Type");
    if (type == 0) return "cpu";
    return Format("{}:{}", type == 1 ? "cuda" : Format("device type {}", type),
                  number("Device Id"));
  }

  std::map<std::string, Device> devices_;
};

class Reader final : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return Scalar(nullptr); }
  bool boolean(bool value) override { return Scalar(value); }
  bool number_integer(std::int64_t value) override { return Scalar(value); }
  bool number_unsigned(std::uint64_t value) override { return Scalar(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Scalar(value); }
  bool string(std::string& value) override { return Scalar(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return true; }
  bool key(std::string& key) override {
    key_ = std::move(key);
    return true;
  }

  bool start_object(size_t /*size*/) override {
    if (AtEvent()) event_ = {};
    return Descend();
  }
  bool end_object() override {
    --depth_;
    return !AtEvent() || EndEvent(AddEvent());
  }

  bool start_array(size_t /*size*/) override {
    if (AtEvent() && ours_) return EndEvent(NotAnObject());
    // A Chrome trace may also be a bare list of events.
    if (list_depth_ == 0 &&
        (depth_ == 0 || (depth_ == 1 && (key_ == "events" || key_ == "traceEvents")))) {
      list_depth_ = depth_ + 1;
      ours_ = key_ == "events";
      (ours_ ? has_our_events_ : has_profiler_events_) = true;
      position_ = 0;
    }
    return Descend();
  }
  bool end_array() override {
    if (AtEvent()) list_depth_ = 0;
    --depth_;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The library's message has the line and the column, between an error code and the raw token.
    std::string_view message = error.what();
    message = message.substr(message.find("] ") + 2);
    status_ = InvalidArgument("it is damaged, or is not JSON: {}",
                              Printable(message.substr(0, message.find("; last read"))));
    return false;
  }

  Result<AllocationTrace> Finish() {
    const bool named = header_.Is("format", kFormat);
    // A later version's events may well be unreadable, and its number is the better message.
    if (named && header_.Has("version")) {
      GR_ASSIGN(const std::uint64_t version, header_.Count("version"));
      if (version != kVersion) {
        return Unsupported("the trace has version {}, and this build reads version {}", version,
                           kVersion);
      }
    }
    GR_TRY(status_);
    if (!named && has_profiler_events_) return profiler_.Finish();
    if (!named || !header_.Has("version") || !has_our_events_) {
      return InvalidArgument(
          R"(it is neither an allocation trace, which has "format": "{}", "version" and "events", )"
          "nor a Chrome trace from PyTorch's profiler",
          kFormat);
    }
    if (header_.Has("dropped")) {
      GR_ASSIGN(trace_.dropped, header_.Count("dropped"));
    }
    return std::move(trace_);
  }

 private:
  static Status NotAnObject() { return InvalidArgument("an event must be an object"); }
  bool AtEvent() const { return list_depth_ != 0 && depth_ == list_depth_; }

  bool Descend() {
    if (++depth_ > kMaxDepth) status_ = InvalidArgument("it nests more than {} deep", kMaxDepth);
    return status_.ok();
  }

  bool Scalar(Json value) {
    if (AtEvent()) return !ours_ || EndEvent(NotAnObject());
    if (list_depth_ != 0) {
      event_.Set(key_, std::move(value));
    } else if (depth_ == 1) {
      header_.Set(key_, std::move(value));
    }
    return true;
  }

  Status AddEvent() {
    if (!ours_ && !event_.Is("name", "[memory]")) return {};
    if (++kept_ > kMaxTraceEvents) {
      return InvalidArgument("a trace may have at most {} memory events", kMaxTraceEvents);
    }
    if (!ours_) return profiler_.Add(event_);
    GR_ASSIGN(const AllocationEvent event, OurEvent(event_));
    trace_.events.push_back(event);
    return {};
  }

  bool EndEvent(const Status& outcome) {
    ++position_;
    if (!outcome.ok()) status_ = outcome.In(Format("event {}", position_));
    return outcome.ok();
  }

  Status status_;
  std::string key_;
  size_t depth_ = 0;
  size_t list_depth_ = 0;  // Of the events, while their list is being read.
  bool ours_ = false;      // Which kind of list that is.
  size_t position_ = 0;
  size_t kept_ = 0;
  bool has_our_events_ = false;
  bool has_profiler_events_ = false;
  Fields header_;
  Fields event_;
  AllocationTrace trace_;
  ProfilerEvents profiler_;
};

}  // namespace

std::string FormatAllocationTrace(const AllocationTrace& trace) {
  std::string text = Format(R"({{"format": "{}", "version": {}, "dropped": {}, "events": [)",
                            kFormat, kVersion, trace.dropped);
  for (const AllocationEvent& event : trace.events) {
    text += &event == trace.events.data() ? "\n" : ",\n";
    if (event.kind == Kind::kFree) {
      text += Format(R"({{"free": {}}})", event.block);
    } else {
      text += Format(R"({{"allocate": {}, "bytes": {}{}}})", event.block, event.size.count(),
                     event.lifetime == Lifetime::kPersistent ? R"(, "persistent": true)" : "");
    }
  }
  return text + "\n]}\n";
}

Result<AllocationTrace> ParseAllocationTrace(std::string_view text) {
  if (text.starts_with("\x1f\x8b")) return InvalidArgument("it is compressed; run gunzip on it");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    return InvalidArgument("it is in UTF-16; save it as UTF-8");
  }
  return CatchExceptions([&] {
    Reader reader;
    Json::sax_parse(text, &reader);
    return reader.Finish();
  });
}

Result<AllocationTrace> ReadAllocationTrace(const std::string& path) {
  GR_ASSIGN(const InputFile file, InputFile::Open(path));
  Result<AllocationTrace> trace = CatchExceptions([&]() -> Result<AllocationTrace> {
    if (Bytes(file.size()) > kMaxFile) {
      return InvalidArgument("a trace may have at most {}", kMaxFile.ToString());
    }
    std::string text(file.size(), '\0');
    GR_TRY(file.Read(0, std::as_writable_bytes(std::span(text))));
    return ParseAllocationTrace(text);
  });
  if (!trace.ok()) return trace.status().In(Printable(path));
  return trace;
}

}  // namespace greenroom
