#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "graph/ir/emitter.h"
#include "graph/ir/graph.h"
#include "graph/ir/op_def.h"

// In a definition: refuses the node unless `condition` holds.
#define GR_REQUIRE(condition, ...)                                      \
  do {                                                                  \
    if (!(condition)) return ::greenroom::InvalidArgument(__VA_ARGS__); \
  } while (false)

namespace greenroom {

// One use of an op, with its inputs in the kernel graph.
struct OpCall {
  const OpDef* def = nullptr;
  int opset = kNewestOpset;
  std::vector<ValueId> inputs;
  Attributes attributes;
  size_t output_count = 1;
};

// What an op's definition sees of the node that it lowers.
class OpContext {
 public:
  static constexpr int kMaxNesting = 64;

  // Lowers `call` into `emitter`'s graph. An output that the definition cannot give is invalid.
  static Result<std::vector<ValueId>> Lower(Emitter& emitter, const OpCall& call, int nesting = 0);

  Emitter& emit() const { return emitter_; }
  int opset() const { return call_.opset; }
  const std::vector<ValueId>& inputs() const { return call_.inputs; }
  size_t output_count() const { return call_.output_count; }

  ValueId in(size_t i) const { return i < call_.inputs.size() ? call_.inputs[i] : ValueId(); }
  bool has(size_t i) const { return in(i).valid(); }
  SymbolicType type(size_t i) const { return emitter_.type(in(i)); }
  DType dtype(size_t i) const { return emitter_.dtype(in(i)); }
  Shape dims(size_t i) const { return emitter_.dims(in(i)); }

  // Checks that the inputs from `first` up to `end`, where present, have one element type.
  Status RequireSameType(size_t first = 0, size_t end = OpDef::kMany) const;
  Status RequireFloat() const;

  // A short input whose values must be known at compile time. The first two fix what is open.
  Result<Tensor> StaticInput(size_t i) const;
  Result<Dims> StaticInts(size_t i) const;
  Result<Shape> StaticSizes(size_t i) const;
  // A list that newer opsets take as input `i` and older ones as an attribute.
  Result<std::optional<Dims>> InputOrAttribute(size_t i, std::string_view name);
  Result<std::optional<Shape>> SizesOrAttribute(size_t i, std::string_view name);

  // A node with an attribute that its definition never reads is refused, so that none is ignored
  // by accident.
  template <class T>
  std::optional<T> Find(std::string_view name) {
    const Attribute* const found = Read(name);
    if (found == nullptr) return std::nullopt;
    if (const T* const value = std::get_if<T>(found)) return *value;
    emitter_.Fail(InvalidArgument("the attribute {} has the wrong type", Quoted(name)));
    return std::nullopt;
  }
  std::int64_t Int(std::string_view name, std::int64_t otherwise);
  float Float(std::string_view name, float otherwise);
  std::string String(std::string_view name, std::string_view otherwise);
  Dims Ints(std::string_view name, Dims otherwise);
  const Attribute* Read(std::string_view name);  // Null if it is absent.
  void Ignore(std::string_view name) { Read(name); }
  const Attributes& ReadAllAttributes();

  // Applies another op. Op takes a built-in one at the newest opset, and fails as Emitter does.
  ValueId Op(std::string_view name, std::vector<ValueId> inputs, Attributes attributes = {});
  Result<std::vector<ValueId>> Call(const OpCall& call);

  // Sets the outputs. It returns the first error of any call above.
  Status Return(std::vector<ValueId> outputs);
  Status Return(ValueId output) { return Return(std::vector{output}); }

 private:
  OpContext(Emitter& emitter, const OpCall& call, int nesting)
      : emitter_(emitter), call_(call), nesting_(nesting) {}

  Emitter& emitter_;
  const OpCall& call_;
  int nesting_;
  std::set<const Attribute*> read_;
  std::vector<ValueId> outputs_;
};

// Counts a negative axis from the end, and refuses one outside `rank`.
Result<std::int64_t> NormalizeAxis(std::int64_t axis, size_t rank);
// Likewise, and refuses a repeated one. The order is kept.
Result<Dims> NormalizeAxes(Dims axes, size_t rank);

// dims[begin] up to dims[end], or to the last.
Dims DimsBetween(const Dims& dims, size_t begin, size_t end = kMaxRank);
Dims Concatenated(Dims front, const Dims& back);

}  // namespace greenroom
