// Ops that make strings.

#include <locale.h>  // NOLINT(modernize-deprecated-headers): POSIX's part of it.
#include <wctype.h>  // NOLINT(modernize-deprecated-headers)

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "graph/ops/families.h"
#include "graph/ops/host_op.h"

namespace greenroom {
namespace {

using Strings = std::vector<std::string>;
using Inputs = const std::vector<RunValue>&;

HostResults StringConcat(const Attributes& /*attributes*/, Inputs inputs) {
  GR_ASSIGN(const Tensor a, TensorOf(inputs[0], DType::kString));
  GR_ASSIGN(const Tensor b, TensorOf(inputs[1], DType::kString));
  const std::optional<Dims> dims = BroadcastDims(a.dims(), b.dims());
  GR_REQUIRE(dims, "the shapes {} and {} do not broadcast", ToString(a.dims()), ToString(b.dims()));
  GR_TRY((TensorType{DType::kString, *dims}.Check()));
  Strings joined = a.View(a.layout().BroadcastTo(*dims)).ToStrings();
  const Strings ends = b.View(b.layout().BroadcastTo(*dims)).ToStrings();
  for (size_t i = 0; i < joined.size(); ++i) joined[i] += ends[i];
  return OneResult(Tensor::FromStrings(*dims, std::move(joined)));
}

// With no delimiter it splits at runs of spaces, and drops those at the ends.
Strings PartsOf(std::string_view text, std::string_view delimiter, std::uint64_t most_splits) {
  const auto skip_spaces = [&] {
    if (delimiter.empty()) text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  };
  skip_spaces();
  if (delimiter.empty()) text = text.substr(0, text.find_last_not_of(' ') + 1);
  Strings parts;
  if (text.empty()) return parts;
  const std::string_view mark = delimiter.empty() ? " " : delimiter;
  for (size_t at = 0; parts.size() < most_splits && (at = text.find(mark)) != std::string::npos;) {
    parts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + mark.size());
    skip_spaces();
  }
  parts.emplace_back(text);
  return parts;
}

HostResults StringSplit(const Attributes& attributes, Inputs inputs) {
  GR_ASSIGN(const Tensor x, TensorOf(inputs[0], DType::kString));
  const auto delimiter = AttributeOr<std::string>(attributes, "delimiter", "");
  const auto most =
      static_cast<std::uint64_t>(AttributeOr<std::int64_t>(attributes, "maxsplit", -1));
  std::vector<Strings> rows;
  Dims counts;
  for (const std::string& text : x.ToStrings())
    counts.push_back(std::ssize(rows.emplace_back(PartsOf(text, delimiter, most))));
  const std::int64_t width = counts.empty() ? 0 : std::ranges::max(counts);
  Strings parts(rows.size() * width);
  for (size_t i = 0; i < rows.size(); ++i) std::ranges::move(rows[i], parts.data() + i * width);
  GR_ASSIGN(Tensor y, Tensor::FromStrings(Concatenated(x.dims(), {width}), std::move(parts)));
  GR_ASSIGN(Tensor z, Tensor::From(x.dims(), counts));
  return std::vector<RunValue>{std::move(y), std::move(z)};
}

// By Unicode's simple mappings, whatever the process's locale.
Result<std::string> InCase(const std::string& text, bool upper) {
  static const locale_t kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (kUnicode == nullptr) return Unavailable("the system has no C.UTF-8 locale");
  std::u32string letters = std::filesystem::path(text).u32string();
  for (char32_t& letter : letters) letter = (upper ? towupper_l : towlower_l)(letter, kUnicode);
  return std::filesystem::path(letters).string();
}

HostResults StringNormalizer(const Attributes& attributes, Inputs inputs) {
  GR_ASSIGN(const Tensor x, TensorOf(inputs[0], DType::kString));
  Dims dims = x.dims();
  GR_REQUIRE(dims.size() == 1 || (dims.size() == 2 && dims[0] == 1), "{} is not one row",
             ToString(dims));
  const auto action = AttributeOr<std::string>(attributes, "case_change_action", "NONE");
  GR_REQUIRE(action == "NONE" || action == "LOWER" || action == "UPPER", "case_change_action is {}",
             Quoted(action));
  const bool exact = AttributeOr<std::int64_t>(attributes, "is_case_sensitive", 0) != 0;
  const auto comparable = [&](const std::string& word) -> Result<std::string> {
    return exact ? word : InCase(word, /*upper=*/false);
  };
  std::set<std::string> stop_words;
  for (const std::string& word : AttributeOr(attributes, "stopwords", Tensor()).ToStrings()) {
    GR_ASSIGN(std::string key, comparable(word));
    stop_words.insert(std::move(key));
  }
  Strings kept;
  for (const std::string& word : x.ToStrings()) {
    GR_ASSIGN(const std::string key, stop_words.empty() ? word : comparable(word));
    if (stop_words.contains(key)) continue;
    GR_ASSIGN(kept.emplace_back(), action == "NONE" ? word : InCase(word, action == "UPPER"));
  }
  if (kept.empty()) kept.emplace_back();
  dims.back() = std::ssize(kept);
  return OneResult(Tensor::FromStrings(dims, std::move(kept)));
}

HostResults Print(const Attributes& /*attributes*/, Inputs inputs) {
  const auto* const x = std::get_if<Tensor>(inputs.data());
  GR_REQUIRE(x != nullptr, "it takes a tensor");
  Strings texts = x->ToStrings();
  if (IsFloat(x->dtype()) || IsStorageType(x->dtype())) {
    for (const double value : x->ToDoubles()) {
      const char* const infinity = value < 0 ? "-INF" : "INF";
      texts.push_back(std::isfinite(value) ? Format("{:.8g}", value)
                                           : std::string(std::isnan(value) ? "NaN" : infinity));
    }
  } else if (x->dtype() != DType::kString) {
    for (const std::int64_t value : x->ToIntegers()) {
      texts.push_back(IsUnsigned(x->dtype()) ? std::to_string(static_cast<std::uint64_t>(value))
                                             : std::to_string(value));
    }
  }
  return OneResult(Tensor::FromStrings(x->dims(), std::move(texts)));
}

}  // namespace

std::vector<OpDef> StringOps() {
  return {HostOp("StringConcat", 2, StringConcat), HostOp("StringSplit", 1, StringSplit, 2),
          HostOp("StringNormalizer", 1, StringNormalizer), HostOp(OwnOpName("ToString"), 1, Print)};
}

}  // namespace greenroom
