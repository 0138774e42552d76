#include "device/device.h"

#include <charconv>

#include "base/errors.h"

namespace greenroom {

Result<DeviceName> DeviceName::Parse(std::string_view text) {
  const size_t colon = text.find(':');
  DeviceName name{std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos) return name;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data() + colon + 1, end, name.id);
  if (error != std::errc() || rest != end || name.id < 0) {
    return InvalidArgument("{} is not a device; write it like cpu or cpu:0", Quoted(text));
  }
  return name;
}

std::string DeviceName::ToString() const { return Format("{}:{}", backend, id); }

}  // namespace greenroom
