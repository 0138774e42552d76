#pragma once

#include <span>
#include <string>

#include "memory/plan/plan_picture.h"

namespace greenroom::runner {

// An HTML page that shows `plans`, of which there is at least one, and needs no other file.
std::string PlanPage(std::span<const PlanPicture> plans);

}  // namespace greenroom::runner
