// The ops of a kernel graph: all that a device has to implement. Op definitions check their
// arguments and lower to these, so a kernel can trust its shapes and attributes. No output is
// empty, axes are not negative, and indices are int64.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/ir/graph.h"
#include "graph/tensor/layout.h"

namespace greenroom {
namespace kernel_op {

// Views, which change a layout and run no kernel. The output's type gives the new shape.
inline constexpr std::string_view kReshape = "Reshape";
inline constexpr std::string_view kExpand = "Expand";
inline constexpr std::string_view kTranspose = "Transpose";  // perm
inline constexpr std::string_view kSlice = "Slice";          // axis, start (a list of one), step

// (x): the same elements in a buffer of their own, dense with the axes nested as in `order`.
inline constexpr std::string_view kCopy = "Copy";
// (an unused constant): `values`, a list of sizes, as integers or bool.
inline constexpr std::string_view kSizes = "Sizes";
// (inputs...): Node::expression, with the inputs broadcast to the output's shape.
inline constexpr std::string_view kElementwise = "Elementwise";

// These take (a, b, optional bias, epilogue operands...). The bias has one value for each output
// channel or column. Node::expression, if any, is a chain that starts from the matmul in register
// 0; register i is input kFirstEpilogueInput + i - 1, which has the output's shape.
inline constexpr size_t kFirstEpilogueInput = 3;
// strides, dilations, pads_begin, pads_end, group
inline constexpr std::string_view kConv = "Conv";
inline constexpr std::string_view kConvTranspose = "ConvTranspose";
// `a` has the output's rank and `b` has that rank or 2; their leading axes broadcast.
inline constexpr std::string_view kMatMul = "MatMul";

// (x): kernel_shape, strides, dilations, pads_begin, pads_end, and count_include_pad for averages.
inline constexpr std::string_view kMaxPool = "MaxPool";
inline constexpr std::string_view kAveragePool = "AveragePool";
// (x, optional scale, optional bias): over the last axis; epsilon. Both vectors or neither.
inline constexpr std::string_view kLayerNorm = "LayerNorm";
inline constexpr std::string_view kSoftmax = "Softmax";  // axis, log
// (x): reduction, over the ascending `axes`, which stay in the output with size 1.
inline constexpr std::string_view kReduce = "Reduce";
// (x): reduction (kMax or kMin), axis (which stays), select_last_index. NaN beats every number.
inline constexpr std::string_view kArgReduce = "ArgReduce";
inline constexpr std::string_view kCumSum = "CumSum";  // axis, exclusive

// As in ONNX.
inline constexpr std::string_view kConcat = "Concat";                  // axis
inline constexpr std::string_view kGather = "Gather";                  // axis
inline constexpr std::string_view kGatherElements = "GatherElements";  // axis
inline constexpr std::string_view kGatherNd = "GatherND";              // batch_dims
// (data, indices, updates): `reduction`, a Reduction, or -1 to overwrite. Updates that meet apply
// in row-major order.
inline constexpr std::string_view kScatterElements = "ScatterElements";  // axis
inline constexpr std::string_view kScatterNd = "ScatterND";
// (x) -> values, int64 indices: axis, largest. Sorted and stable; NaN is the largest value.
inline constexpr std::string_view kTopK = "TopK";

}  // namespace kernel_op

enum class Reduction : std::uint8_t { kSum, kMean, kProduct, kMax, kMin };

bool IsView(const Node& node);
bool IsMatMulOrConv(const Node& node);
bool IsOptimizerUpdate(const Node& node);  // One AdamUpdate or MomentumUpdate.

// The layout of the view `node`, whose output has `dims`, over an input in `input`. Nothing if the
// input has to be made dense first.
std::optional<Layout> ViewLayout(const Node& node, const Layout& input, const Dims& dims);
std::optional<SymbolicLayout> ViewLayout(const Node& node, const SymbolicLayout& input,
                                         const Shape& dims);

// The result of a Sizes node that has `values`.
Result<Tensor> SizesAsTensor(const Dims& values, const TensorType& type);

// A Copy node from `input` to `output` that nests the axes in `order`.
Node CopyNode(std::string name, ValueId input, ValueId output, Dims order);

// The type in which an Expression computes with elements of `dtype`.
DType ComputeTypeFor(DType dtype);

}  // namespace greenroom
