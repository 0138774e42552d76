#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/op_context.h"

namespace greenroom {

// Reads a string attribute that names a value of Enum. `names` follows Enum's order, and the
// default is `otherwise`.
template <class Enum>
Result<Enum> ReadChoice(OpContext& op, std::string_view attribute,
                        const std::vector<std::string>& names, Enum otherwise = Enum()) {
  const std::string given = op.String(attribute, names[static_cast<size_t>(otherwise)]);
  const auto found = std::ranges::find(names, given);
  GR_REQUIRE(found != names.end(), "{} is {}, and must be one of {}", attribute, Quoted(given),
             Join(names));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace greenroom
