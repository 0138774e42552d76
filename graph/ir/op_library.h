// The ops that have no definition here, but that the ONNX library spells out in others. This layer
// does not link that library, so the one that does installs it when the program starts.
#pragma once

#include <memory>

#include "base/status.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Gives the definition for one node, which depends on its attributes, or null if there is none.
using OpLibrary = Result<std::shared_ptr<const OpDef>> (*)(const Node& node);

// Only for the initializer of a static object. It returns true.
bool InstallOpLibrary(OpLibrary library) noexcept;

// The built-in definition of the node's op, or else the library's, or null.
Result<std::shared_ptr<const OpDef>> DefinitionFor(const Node& node);

}  // namespace greenroom
