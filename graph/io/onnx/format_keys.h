// What a saved model holds beyond ONNX, as keys of metadata_props. The format's version is that of
// the domain in opset_import.
#pragma once

namespace greenroom::format_keys {

inline constexpr char kDomain[] = "ai.greenroom";
inline constexpr int kVersion = 1;

// On an initializer: it is the first value of the variable with this name.
inline constexpr char kVariable[] = "ai.greenroom.variable";
// On an initializer, which is stored row-major: its axes in memory, outermost first, as "0,2,3,1".
inline constexpr char kMemoryOrder[] = "ai.greenroom.memory_order";
// On an input or an output whose name was empty or taken: that name.
inline constexpr char kName[] = "ai.greenroom.name";
// On a node, followed by a number: a value that is computed before the node starts.
inline constexpr char kAfter[] = "ai.greenroom.after.";

}  // namespace greenroom::format_keys
