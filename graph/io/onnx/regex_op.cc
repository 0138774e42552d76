#include "graph/io/onnx/regex_op.h"

#include <re2/re2.h>

#include "base/library_call.h"
#include "graph/ops/host_op.h"

namespace greenroom {
namespace {

HostResults Match(const Attributes& attributes, const std::vector<RunValue>& inputs) {
  GR_ASSIGN(const Tensor x, TensorOf(inputs[0], DType::kString));
  const LibraryCall call;
  GR_TRY(call.Check());
  const RE2 pattern(AttributeOr<std::string>(attributes, "pattern", ""), RE2::Quiet);
  GR_REQUIRE(pattern.ok(), "the pattern {} is not valid: {}", Quoted(pattern.pattern()),
             Printable(pattern.error()));
  GR_ASSIGN(Tensor y, Tensor::Allocate({DType::kBool, x.dims()}));
  auto* next = y.data<bool>();
  for (const std::string& text : x.ToStrings()) *next++ = RE2::FullMatch(text, pattern);
  return OneResult(std::move(y));
}

}  // namespace

std::shared_ptr<const OpDef> RegexOp() {
  return std::make_shared<OpDef>(HostOp("RegexFullMatch", 1, Match));
}

}  // namespace greenroom
