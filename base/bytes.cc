#include "base/bytes.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/errors.h"

namespace greenroom {

Result<Bytes> Bytes::Parse(std::string_view text) {
  const auto unreadable = [&] {
    return InvalidArgument("{} is not a size; write it like 512MiB, 1.5GiB or 4096", Quoted(text));
  };
  // A double would round a plain count above 2^53.
  std::int64_t count = 0;
  if (const auto [end, failure] = std::from_chars(text.begin(), text.end(), count);
      failure == std::errc() && end == text.end() && count >= 0) {
    return Bytes(static_cast<std::uint64_t>(count));
  }
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) return unreadable();

  std::string unit;
  for (const char letter : text.substr(rest - text.data())) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string suffix = unit.substr(1);
    if (power == std::string_view::npos || !(suffix.empty() || suffix == "b" || suffix == "ib")) {
      return unreadable();
    }
    number *= std::pow(suffix == "b" ? 1000.0 : 1024.0, static_cast<double>(power + 1));
  }
  if (number >= 0x1p63) return InvalidArgument("the size {} is too large", Quoted(text));
  return Bytes(static_cast<std::uint64_t>(std::ceil(number)));
}

std::string Bytes::ToString() const {
  if (count_ < 1024) return Format("{} B", count_);
  constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB"};
  double number = static_cast<double>(count_) / 1024;
  size_t unit = 0;
  for (; number >= 1024 && unit + 1 < std::size(kUnits); ++unit) number /= 1024;
  return Format("{} {}", std::ceil(number * 10) / 10, kUnits[unit]);
}

std::string ListLargest(std::vector<std::pair<Bytes, std::string>> sizes) {
  constexpr size_t kMostListed = 4;
  std::ranges::sort(sizes, std::greater());
  std::vector<std::string> parts;
  for (const auto& [size, name] : sizes) {
    if (!size.empty() && parts.size() < kMostListed) parts.push_back(name + " " + size.ToString());
  }
  return parts.empty() ? "none" : Join(parts);
}

}  // namespace greenroom
