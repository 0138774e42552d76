#include "base/logger.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/callback_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <tuple>

#include "base/errors.h"

namespace greenroom {
namespace {

spdlog::sink_ptr Destination(LogSink sink) {
  if (!sink) return std::make_shared<spdlog::sinks::stderr_sink_mt>();
  return std::make_shared<spdlog::sinks::callback_sink_mt>(
      [sink = std::move(sink)](const spdlog::details::log_msg& entry) {
        // Destructors log too, and there is nowhere left to report a failure of the sink.
        std::ignore = CatchExceptions([&] {
          sink(entry.level == spdlog::level::debug ? LogLevel::kDebug : LogLevel::kWarning,
               {entry.payload.data(), entry.payload.size()});
          return Status();
        });
      });
}

}  // namespace

Logger::Logger(LogLevel level, LogSink sink)
    : logger_(std::make_shared<spdlog::logger>("greenroom", Destination(std::move(sink)))) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::warn,
                                                   spdlog::level::off};
  logger_->set_level(kLevels[static_cast<size_t>(level)]);
  logger_->set_pattern("%n %l: %v");
}

void Logger::Debug(std::string_view message) const { logger_->debug(message); }
void Logger::Warning(std::string_view message) const { logger_->warn(message); }

}  // namespace greenroom
