// The ops of ai.onnx.ml that take or give maps; see RunValue.

#include <algorithm>
#include <map>

#include "graph/ops/families.h"
#include "graph/ops/host_op.h"
#include "graph/tensor/element.h"

namespace greenroom {
namespace {

using Inputs = const std::vector<RunValue>&;

Result<Tensor> KeysFrom(const Attributes& attributes, std::string_view strings,
                        std::string_view integers) {
  if (const auto* const keys = FindAttribute<Tensor>(attributes, strings)) return *keys;
  const Dims* const keys = FindAttribute<Dims>(attributes, integers);
  GR_REQUIRE(keys != nullptr, "it needs {} or {}", strings, integers);
  return Tensor::From({std::ssize(*keys)}, *keys);
}

Result<Sequence> MapOf(const RunValue& value) {
  const auto* const map = std::get_if<Sequence>(&value);
  GR_REQUIRE(map != nullptr && map->size() == 2 && map->front().dims().size() == 1 &&
                 map->front().dims() == map->back().dims(),
             "it takes a map");
  return *map;
}

// One row, of the values at `positions`, and of `otherwise` where one is negative.
Result<Tensor> Row(const Tensor& values, const Dims& positions, DType dtype,
                   const std::string& otherwise) {
  const Dims dims = {1, std::ssize(positions)};
  if (dtype == DType::kString) {
    GR_REQUIRE(values.dtype() == dtype, "it does not make strings of {}", NameOf(values.dtype()));
    const std::vector<std::string> texts = values.ToStrings();
    std::vector<std::string> row;
    for (const std::int64_t at : positions) row.push_back(at < 0 ? otherwise : texts[at]);
    return Tensor::FromStrings(dims, std::move(row));
  }
  GR_REQUIRE(values.dtype() != DType::kString, "it does not make {} of strings", NameOf(dtype));
  GR_ASSIGN(Tensor row, Tensor::Allocate({dtype, dims}));
  const auto fill = [&](const auto& numbers) {
    VisitElementType(dtype, [&]<class T>(T) {
      for (T* next = row.data<T>(); const std::int64_t at : positions)
        *next++ = Convert<T>(at < 0 ? 0 : numbers[at]);
    });
  };
  IsFloat(values.dtype()) ? fill(values.ToDoubles()) : fill(values.ToIntegers());
  return row;
}

template <class Key>
Dims Find(const std::vector<Key>& wanted, const std::vector<Key>& keys) {
  std::map<Key, std::int64_t> places;
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) places[keys[i]] = i;
  Dims positions;
  for (const Key& key : wanted) positions.push_back(places.try_emplace(key, -1).first->second);
  return positions;
}

HostResults ZipMap(const Attributes& attributes, Inputs inputs) {
  GR_ASSIGN(Tensor scores, TensorOf(inputs[0], DType::kFloat32));
  GR_ASSIGN(Tensor keys, KeysFrom(attributes, "classlabels_strings", "classlabels_int64s"));
  const Dims dims = scores.dims();
  GR_REQUIRE((dims.size() == 1 || dims.size() == 2) && dims.back() == keys.size(),
             "{} has no column for each of {} labels", ToString(dims), keys.size());
  if (dims.size() == 1) scores = scores.View(scores.layout().BroadcastTo({1, dims[0]}));
  return std::vector<RunValue>{Sequence{std::move(keys), std::move(scores)}};
}

HostResults DictVectorizer(const Attributes& attributes, Inputs inputs) {
  GR_ASSIGN(const Sequence map, MapOf(inputs[0]));
  GR_ASSIGN(const Tensor words, KeysFrom(attributes, "string_vocabulary", "int64_vocabulary"));
  GR_REQUIRE(words.dtype() == map[0].dtype(), "its vocabulary is {}, and the map's keys are {}",
             NameOf(words.dtype()), NameOf(map[0].dtype()));
  const Dims positions = words.dtype() == DType::kString
                             ? Find(words.ToStrings(), map[0].ToStrings())
                             : Find(words.ToIntegers(), map[0].ToIntegers());
  return OneResult(Row(map[1], positions, map[1].dtype(), ""));
}

HostResults CastMap(const Attributes& attributes, Inputs inputs) {
  GR_ASSIGN(const Sequence map, MapOf(inputs[0]));
  GR_REQUIRE(map[0].dtype() == DType::kInt64, "the map's keys are {}", NameOf(map[0].dtype()));
  const Dims keys = map[0].ToIntegers();
  Dims wanted = keys;
  std::ranges::sort(wanted);
  if (AttributeOr<std::string>(attributes, "map_form", "DENSE") == "SPARSE") {
    const auto width = AttributeOr<std::int64_t>(attributes, "max_map", 1);
    GR_REQUIRE(width > 0 && width <= std::int64_t{kMaxNodes}, "max_map is {}", width);
    wanted = AllAxes(width);
  }
  const auto to = AttributeOr<std::string>(attributes, "cast_to", "TO_FLOAT");
  const DType number = to == "TO_INT64" ? DType::kInt64 : DType::kFloat32;
  return OneResult(
      Row(map[1], Find(wanted, keys), to == "TO_STRING" ? DType::kString : number, "0.f"));
}

}  // namespace

std::vector<OpDef> MapOps() {
  return {HostOp(MlOpName("ZipMap"), 1, ZipMap),
          HostOp(MlOpName("DictVectorizer"), 1, DictVectorizer),
          HostOp(MlOpName("CastMap"), 1, CastMap)};
}

}  // namespace greenroom
