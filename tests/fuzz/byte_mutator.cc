#include "tests/fuzz/byte_mutator.h"

#include <algorithm>
#include <string_view>

namespace greenroom::fuzz {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kSyntax = "\"',;:\t\r\n ()[]{}<>|-+.eE\\#L";
// clang-format off
constexpr std::string_view kWords[] = {
    "18446744073709551615", "18446744073709551616", "1e400", "1e18", "0.5", "-0", "0x10", "1,000",
    "null", "true", "True", "[]", "{}", "\"\"", "\xef\xbb\xbf", "\xff\xfe", "\\ud800", "sep=;\n"};
// clang-format on

void ReplaceNumber(std::string& bytes, size_t from, Dice& dice) {
  const size_t start = bytes.find_first_of(kDigits, from);
  if (start == std::string::npos) return;
  const size_t end = std::min(bytes.find_first_not_of(kDigits, start), bytes.size());
  bytes.replace(start, end - start,
                dice.OneIn(4) ? std::string(dice.Pick(kWords)) : std::to_string(dice.Integer()));
}

}  // namespace

void MutateBytes(std::string& bytes, Dice& dice) {
  const size_t at = dice.Below(bytes.size());
  const size_t length = 1 + dice.Below(dice.OneIn(4) ? 200 : 8);
  const std::string piece = bytes.substr(dice.Below(bytes.size()), length);
  switch (dice.Below(12)) {
    case 0:
      bytes.resize(at);
      break;
    case 1:
      bytes.erase(at, length);
      break;
    case 2:
      bytes.insert(at, piece);
      break;
    case 3:
      bytes.insert(at, dice.Pick(kWords));
      break;
    case 4:
      bytes.insert(at, dice.OneIn(50) ? 100'000 : 1, dice.Pick(kSyntax));
      break;
    case 5:
      bytes.replace(at, 1, 1, dice.Pick(kSyntax));
      break;
    case 6:
    case 7:
      if (!bytes.empty()) bytes[at] = static_cast<char>(bytes[at] ^ (1 << dice.Below(8)));
      break;
    default:
      ReplaceNumber(bytes, at, dice);
  }
}

}  // namespace greenroom::fuzz
