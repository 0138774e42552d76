#include "base/text.h"

#include <fmt/format.h>

namespace greenroom {
namespace {

// The length of the printable character that `text` starts with, or 0.
size_t PrintableLength(std::string_view text) {
  const auto byte = [&](size_t i) {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U;
  };
  const unsigned first = byte(0);
  if (first < 0x80) return first >= 0x20 && first != 0x7f ? 1 : 0;
  if (first < 0xc2 || first > 0xf4) return 0;
  const size_t length = 2 + static_cast<size_t>(first >= 0xe0) + static_cast<size_t>(first >= 0xf0);
  unsigned code = first & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3f);
  }
  constexpr unsigned kSmallest[] = {0, 0, 0xa0, 0x800, 0x10000};  // 0x80 to 0x9f are controls.
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code >= kSmallest[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

std::string FormatArguments(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    size_t length = PrintableLength(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += Format("\\x{:02x}", static_cast<unsigned char>(text[0]));
      length = 1;
    }
    text.remove_prefix(length);
  }
  return result;
}

std::string Quoted(std::string_view name) {
  constexpr size_t kLongest = 300;
  return '"' + Printable(name.substr(0, kLongest)) + (name.size() > kLongest ? "...\"" : "\"");
}

std::string DoubleQuoted(std::string_view text) {
  std::string result = "\"";
  for (const char letter : Printable(text)) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
  }
  return result + '"';
}

std::string Join(std::span<const std::string> parts, std::string_view separator) {
  std::string result;
  for (const std::string& part : parts) {
    if (&part != parts.data()) result += separator;
    result += part;
  }
  return result;
}

}  // namespace greenroom
