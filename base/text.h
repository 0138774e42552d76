// Formatting for messages and reports.
#pragma once

#include <fmt/base.h>

#include <span>
#include <string>
#include <string_view>

namespace greenroom {

// Out of line, so that callers compile only fmt's small base header.
std::string FormatArguments(fmt::string_view format, fmt::format_args arguments);

template <class... Arguments>
std::string Format(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  return FormatArguments(format.get(), fmt::make_format_args(arguments...));
}

// `text` with control characters and bytes that are not UTF-8 written as \xNN, so that a name from
// a user's file cannot drive a terminal or break a document.
std::string Printable(std::string_view text);

// Printable(name) in double quotes, shortened if it is very long.
std::string Quoted(std::string_view name);

// Printable(text) as a string literal of JSON or DOT.
std::string DoubleQuoted(std::string_view text);

std::string Join(std::span<const std::string> parts, std::string_view separator = ", ");

}  // namespace greenroom
