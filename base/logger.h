#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}  // namespace spdlog

namespace greenroom {

enum class LogLevel : std::uint8_t { kDebug, kWarning, kOff };

// Writes to standard error through a spdlog logger of its own: spdlog's global registry belongs to
// the host. Thread-safe.
class Logger {
 public:
  explicit Logger(LogLevel level);

  void Debug(std::string_view message) const;
  void Warning(std::string_view message) const;

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace greenroom
