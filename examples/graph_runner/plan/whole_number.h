// Whole numbers as people and spreadsheets write them: 1048576, 1,048,576, 1.048.576,00, 1e+05.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/status.h"

namespace greenroom::runner {

// The decimal mark, '.' or ',', if `text` could have been written with only one of them.
std::optional<char> DecimalMarkOf(std::string_view text);

// Exact, or an error that starts with the text. `decimal_mark` settles forms such as 1.024.
Result<std::int64_t> ParseWholeNumber(std::string_view text, std::optional<char> decimal_mark);

}  // namespace greenroom::runner
