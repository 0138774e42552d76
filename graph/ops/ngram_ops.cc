// TfIdfVectorizer.

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "graph/ir/op_context.h"
#include "graph/kernel_ops/signal_ops.h"
#include "graph/ops/families.h"
#include "graph/ops/lookup.h"

namespace greenroom {
namespace {

// A string's number is its last position in the pool.
Dims NumberedStrings(const Tensor& pool) {
  const std::vector<std::string> words = pool.ToStrings();
  std::map<std::string_view, std::int64_t> last;
  for (std::int64_t i = 0; i < std::ssize(words); ++i) last[words[i]] = i;
  Dims numbers;
  for (const std::string& word : words) numbers.push_back(last[word]);
  return numbers;
}

// The kernel's attributes: those n-grams of the pool whose size counts.
Result<Attributes> ReadPool(OpContext& op, const Dims& all_columns, const std::string& mode) {
  const std::int64_t shortest = op.Int("min_gram_length", 0);
  const std::int64_t longest = op.Int("max_gram_length", 0);
  const std::int64_t skips = op.Int("max_skip_count", 0);
  GR_REQUIRE(shortest >= 1 && shortest <= longest && skips >= 0,
             "n-grams cannot have {} to {} items and skip up to {}", shortest, longest, skips);
  const std::optional<Tensor> words = op.Find<Tensor>("pool_strings");
  const Dims pool = words ? NumberedStrings(*words) : op.Ints("pool_int64s", {});
  const Dims starts = Concatenated(op.Ints("ngram_counts", {}), {std::ssize(pool)});
  GR_REQUIRE(starts[0] >= 0 && std::ranges::is_sorted(starts),
             "ngram_counts must ascend within the pool's {} items", pool.size());
  using Floats = std::vector<float>;
  const Floats given = op.Find<Floats>("weights").value_or(Floats(all_columns.size(), 1));
  GR_REQUIRE(given.size() == all_columns.size(), "it has {} weights for {} ngram_indexes",
             given.size(), all_columns.size());
  Floats weights;
  Dims items;
  Dims sizes;
  Dims columns;
  size_t ngram = 0;
  for (std::int64_t size = 1; size < std::ssize(starts); ++size) {
    GR_REQUIRE((starts[size] - starts[size - 1]) % size == 0,
               "the pool's {} items from {} on are not whole {}-grams",
               starts[size] - starts[size - 1], starts[size - 1], size);
    for (std::int64_t first = starts[size - 1]; first < starts[size]; first += size, ++ngram) {
      GR_REQUIRE(ngram < all_columns.size(), "the pool has more n-grams than the {} ngram_indexes",
                 all_columns.size());
      if (size < shortest || size > longest) continue;
      items.insert(items.end(), pool.begin() + first, pool.begin() + first + size);
      sizes.push_back(size);
      columns.push_back(all_columns[ngram]);
      weights.push_back(mode == "TF" ? 1 : given[ngram]);
    }
  }
  return Attributes{{"items", items},          {"sizes", sizes},
                    {"columns", columns},      {"weights", weights},
                    {"max_skip_count", skips}, {"once", static_cast<std::int64_t>(mode == "IDF")}};
}

Status TfIdfVectorizer(OpContext& op) {
  const std::optional<Tensor> words = op.Find<Tensor>("pool_strings");
  const ValueId tokens = words ? PositionsIn(op, *words, op.in(0)) : op.in(0);
  const Shape dims = op.dims(0);
  GR_REQUIRE(IsInteger(op.emit().dtype(tokens)) && (dims.size() == 1 || dims.size() == 2),
             "the input is {}, not a row or a matrix of tokens", op.type(0).ToString());
  const std::string mode = op.String("mode", "");
  GR_REQUIRE(mode == "TF" || mode == "IDF" || mode == "TFIDF", "mode is {}", Quoted(mode));
  const Dims columns = op.Ints("ngram_indexes", {});
  GR_REQUIRE(!columns.empty() && std::ranges::min(columns) >= 0 &&
                 std::ranges::max(columns) < std::int64_t{1} << 40,
             "ngram_indexes must be a list of positions");
  GR_ASSIGN(Attributes attributes, ReadPool(op, columns, mode));

  Emitter& emit = op.emit();
  const std::int64_t width = std::ranges::max(columns) + 1;
  const SymbolicType type{DType::kFloat32, {dims.size() == 2 ? dims[0] : Dim(1), width}};
  const ValueId rows = emit.Reshape(emit.Cast(tokens, DType::kInt64), {type.dims[0], dims.back()});
  const ValueId y = dims.back() == 0
                        ? emit.Fill(0, type)
                        : emit.Kernel(kernel_op::kCountNgrams, {rows}, std::move(attributes), type);
  return op.Return(emit.Reshape(y, Concatenated(DimsBetween(dims, 0, dims.size() - 1), {width})));
}

}  // namespace

std::vector<OpDef> NgramOps() { return {{"TfIdfVectorizer", 1, 1, TfIdfVectorizer}}; }

}  // namespace greenroom
