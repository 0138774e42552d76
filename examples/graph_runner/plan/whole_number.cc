#include "examples/graph_runner/plan/whole_number.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "base/errors.h"

namespace greenroom::runner {
namespace {

constexpr std::string_view kDigits = "0123456789";

// digits * 10 ^ exponent
struct Decimal {
  std::string digits;
  std::int64_t exponent = 0;
  bool negative = false;
};

bool Take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view TakeDigits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
  text.remove_prefix(digits.size());
  return digits;
}

bool TakeMinus(std::string_view& text) {
  return !Take(text, "+") && (Take(text, "-") || Take(text, "\u2212"));
}

std::optional<Decimal> Scan(std::string_view text, char mark) {
  Decimal number{.negative = TakeMinus(text)};
  number.digits = TakeDigits(text);
  const bool may_group =
      !number.digits.empty() && number.digits.size() <= 3 && number.digits[0] != '0';
  for (const char* separator :
       {mark == '.' ? "," : ".", " ", "_", "'", "\u00a0", "\u202f", "\u2009", "\u2019"}) {
    while (may_group && Take(text, separator)) {
      const std::string_view group = TakeDigits(text);
      if (group.size() != 3) return std::nullopt;
      number.digits += group;
    }
  }
  if (Take(text, {&mark, 1})) {
    const std::string_view fraction = TakeDigits(text);
    number.digits += fraction;
    number.exponent = -static_cast<std::int64_t>(fraction.size());
  }
  if (Take(text, "e") || Take(text, "E")) {
    const bool negative = TakeMinus(text);
    const std::string_view digits = TakeDigits(text);
    if (digits.empty() || digits.size() > 4) return std::nullopt;
    number.exponent += std::stoi(std::string(digits)) * (negative ? -1 : 1);
  }
  if (!text.empty() || number.digits.empty()) return std::nullopt;
  return number;
}

Result<std::int64_t> FromDigits(std::string_view digits, int base, std::string_view text) {
  std::int64_t value = 0;
  const auto [rest, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error == std::errc::result_out_of_range)
    return InvalidArgument("{} is past the limit of 2^63 - 1", Quoted(text));
  if (error != std::errc() || rest != digits.end())
    return InvalidArgument("{} is not a number", Quoted(text));
  return value;
}

}  // namespace

std::optional<char> DecimalMarkOf(std::string_view text) {
  if (text.find_first_of(".,") == std::string_view::npos) return std::nullopt;
  const bool point = Scan(text, '.').has_value();
  if (point == Scan(text, ',').has_value()) return std::nullopt;
  return point ? '.' : ',';
}

Result<std::int64_t> ParseWholeNumber(std::string_view text, std::optional<char> decimal_mark) {
  if (text.starts_with("0x") || text.starts_with("0X")) return FromDigits(text.substr(2), 16, text);
  if (const std::optional<char> own = DecimalMarkOf(text)) decimal_mark = own;
  std::optional<Decimal> number = Scan(text, decimal_mark.value_or('.'));
  if (!number) return InvalidArgument("{} is not a number", Quoted(text));
  if (!decimal_mark && text.find_first_of(".,") != std::string_view::npos) {
    return InvalidArgument("{} could be thousands or a fraction; write it with digits only",
                           Quoted(text));
  }
  // A size that lost its last digits would give a plan whose buffers overlap.
  if (number->exponent > 0 && text.find("E+") != std::string_view::npos) {
    return InvalidArgument(
        "{} may have been rounded by a spreadsheet; format the column as a number with no decimals",
        Quoted(text));
  }
  std::string& digits = number->digits;
  const auto fraction = static_cast<size_t>(std::max<std::int64_t>(-number->exponent, 0));
  const size_t whole = digits.size() - std::min(fraction, digits.size());
  if (digits.find_first_not_of('0', whole) != std::string::npos)
    return InvalidArgument("{} is not a whole number", Quoted(text));
  digits.resize(whole + static_cast<size_t>(std::max<std::int64_t>(number->exponent, 0)), '0');
  return FromDigits((number->negative ? "-0" : "0") + digits, 10, text);
}

}  // namespace greenroom::runner
