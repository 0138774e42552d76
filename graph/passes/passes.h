// Rewrites of a kernel graph. Each keeps the nodes in an order that can run, and returns how many
// nodes it removed, merged or added.
#pragma once

#include <cstddef>

#include "base/function_ref.h"
#include "base/status.h"
#include "graph/ir/evaluator.h"
#include "graph/ir/graph.h"

namespace greenroom {

// Whether a device has a kernel for a node whose values are in the graph.
using Supports = FunctionRef<bool(const Graph&, const Node&)>;

// Drops what no output and no variable update depends on, unused constants' data included.
size_t RemoveDeadCode(Graph& graph);

// Keeps one of each set of nodes that compute the same, and of small constants that are equal.
size_t MergeCommonSubexpressions(Graph& graph);

// Makes the ops of quantized_ops.h from matmuls and convolutions of dequantised operands, moves
// their scales, biases, clips and quantisations into them, and gathers from tables before it
// dequantises.
Result<size_t> FuseQuantized(Graph& graph);

// Folds the weights that Emitter::WithoutFoldingWeights left and that take up to `most` as floats,
// and what follows from them.
Result<size_t> FoldDequantizedWeights(Graph& graph, Bytes most,
                                      FunctionRef<Result<Evaluator>()> make_evaluator);

// Runs an op that has no kernel for a narrow type in float32 or int64, between casts.
size_t WidenUnsupportedTypes(Graph& graph, Supports supports);

// In a graph that has float16 weights and no variables: keeps float32 from one op that computes in
// it to the next, and turns the constants of those ops into float32. Returns how many ops there
// are.
Result<size_t> WidenFloat16Model(Graph& graph, Supports supports,
                                 FunctionRef<Result<Evaluator>()> make_evaluator);

// Replaces the spelt-out forms of GELU, Swish and layer normalisation with the ops themselves.
size_t RecognizeFunctions(Graph& graph, Supports supports);

// Makes one FusedAttention of two matmuls and the scales, masks and softmax between them.
size_t FuseAttention(Graph& graph, Supports supports);

// Folds a constant scale or shift for each channel, such as a batch normalisation's, into the
// constant weights and bias of the convolution before it.
Result<size_t> FoldChannelScales(Graph& graph);

// Moves a bias, activations and residual operands into the matmul that feeds them.
size_t FuseEpilogues(Graph& graph, Supports supports);

// Joins a depthwise convolution to the pointwise one that alone reads it, and to any that makes its
// input. It follows FuseEpilogues.
size_t FuseSeparableConvolutions(Graph& graph, Supports supports);

// Makes one node of the matmuls of a value with up to four constant matrices of one shape. It
// follows FuseEpilogues, and leaves those that have more than a bias.
size_t MergeMatMuls(Graph& graph, Supports supports);

// Makes one node of optimizer updates that nothing lies between, while their gradients are small.
size_t MergeUpdates(Graph& graph, Supports supports);

// Gives attention its keys and values from before they were repeated for a group of heads.
size_t GroupAttentionHeads(Graph& graph);

// Lets float32 matmuls and convolutions with constant weights round their operands to bfloat16.
size_t RoundMatMulsToBfloat16(Graph& graph);

// Lets a Gather from a large table read the matrix of a matmul with that table's transpose, so
// that the device keeps one of them. It follows RoundMatMulsToBfloat16, and leaves rounded matrices
// alone.
size_t ShareTiedTables(Graph& graph, Supports supports);

// Merges elementwise nodes into one where nothing else reads the values between them.
size_t FuseElementwise(Graph& graph, Supports supports);

// Makes a scatter whose result is assigned to its own data write into that variable.
size_t ScatterInPlace(Graph& graph, Supports supports);

// Copies a variable before an update in place, for those who read the old value after it.
size_t SnapshotVariables(Graph& graph);

// ONNX has no atan2, so exporters spell it with Atan(y / x), which is NaN at the origin. This makes
// it 0 there, as in the function that was exported. A spectrum's phase meets that case wherever a
// transform is exact. Returns how many it found.
size_t CompleteAtan2(Graph& graph);

}  // namespace greenroom
