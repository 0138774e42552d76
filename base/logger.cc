#include "base/logger.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace greenroom {

Logger::Logger(LogLevel level)
    : logger_(std::make_shared<spdlog::logger>("greenroom",
                                               std::make_shared<spdlog::sinks::stderr_sink_mt>())) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::warn,
                                                   spdlog::level::off};
  logger_->set_level(kLevels[static_cast<size_t>(level)]);
  logger_->set_pattern("%n %l: %v");
}

void Logger::Debug(std::string_view message) const { logger_->debug(message); }
void Logger::Warning(std::string_view message) const { logger_->warn(message); }

}  // namespace greenroom
