#include "graph/ir/op_library.h"

#include "base/errors.h"
#include "graph/ir/op_def.h"

namespace greenroom {
namespace {

constinit OpLibrary installed = nullptr;

}  // namespace

bool InstallOpLibrary(OpLibrary library) noexcept {
  installed = library;
  return true;
}

Result<std::shared_ptr<const OpDef>> DefinitionFor(const Node& node) {
  std::shared_ptr<const OpDef> built_in = FindOp(node.op);
  if (built_in != nullptr || installed == nullptr) return built_in;
  return CatchExceptions([&] { return installed(node); });
}

}  // namespace greenroom
