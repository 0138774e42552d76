#pragma once

#include <string>

#include "tests/fuzz/dice.h"

namespace greenroom::fuzz {

// One change to a file that is, or holds, text: to a number, a piece of syntax, a range or a bit.
void MutateBytes(std::string& bytes, Dice& dice);

}  // namespace greenroom::fuzz
