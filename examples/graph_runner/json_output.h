#pragma once

#include <nlohmann/json.hpp>

#include "examples/graph_runner/commands.h"

namespace greenroom::runner {

// One line of ASCII on standard output, whatever bytes the names in `json` hold.
inline void PrintJson(const nlohmann::json& json) {
  Print(json.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace greenroom::runner
