// A trial writes a damaged file into `folder` and gives it to a reader. Any status is a right
// answer; what counts is that it returns.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/status.h"
#include "tests/fuzz/dice.h"

namespace greenroom::fuzz {

Status TryNpy(Dice& dice, const std::filesystem::path& folder);
Status TryCheckpoint(Dice& dice, const std::filesystem::path& folder);
Status TryPlanTable(Dice& dice, const std::filesystem::path& folder);
Status TryAllocationTrace(Dice& dice, const std::filesystem::path& folder);

// Folders of ONNX's operator cases, grouped by op so that each op is tried as often as any other.
using CaseGroups = std::vector<std::vector<std::filesystem::path>>;
CaseGroups ListCases(const std::filesystem::path& cases);

// Loads, compiles and runs a model, within a small budget and a deadline. It leaves what
// `greenroom run model.onnx --inputs .` takes.
Status TryModel(const CaseGroups& cases, Dice& dice, const std::filesystem::path& folder);

std::string ContentsOf(const std::filesystem::path& path);
// Returns the path.
std::string Put(const std::filesystem::path& path, const std::string& contents);

}  // namespace greenroom::fuzz
