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

// On the model: it is a saved executable, of this version.
inline constexpr char kExecutable[] = "ai.greenroom.executable";
inline constexpr char kExecutableVersion[] = "1";
// On such a model, followed by a name: that dimension's size, or its range as "1:512".
inline constexpr char kDim[] = "ai.greenroom.dim.";
// Likewise, followed by an output's name: the input that it feeds.
inline constexpr char kState[] = "ai.greenroom.state.";
// Likewise: "1" or "0".
inline constexpr char kFusion[] = "ai.greenroom.fusion";
inline constexpr char kBfloat16[] = "ai.greenroom.bfloat16";
// On an initializer of bytes that no node reads: the earlier one that it is a packing of, and how.
inline constexpr char kPackedFrom[] = "ai.greenroom.packed_from";
inline constexpr char kPackedForm[] = "ai.greenroom.packed_form";

}  // namespace greenroom::format_keys
