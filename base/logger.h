#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}  // namespace spdlog

namespace greenroom {

enum class LogLevel : std::uint8_t { kDebug, kWarning, kOff };

// Called on any thread, but never by two at once. It must not call the engine.
using LogSink = std::function<void(LogLevel level, std::string_view message)>;

// Writes to a sink, or else to standard error, through a spdlog logger of its own: spdlog's global
// registry belongs to the host. Thread-safe.
class Logger {
 public:
  explicit Logger(LogLevel level, LogSink sink = nullptr);

  void Debug(std::string_view message) const;
  void Warning(std::string_view message) const;

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace greenroom
