#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "graph/tensor/tensor.h"

namespace greenroom {

using Attribute = std::variant<std::int64_t, float, std::string, Dims, std::vector<float>, Tensor>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

}  // namespace greenroom
