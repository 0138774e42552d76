// Parameters of the kernels that read at indices.
#pragma once

#include <cstdint>

#include "device/cuda/device_code/geometry.h"

namespace greenroom::cuda {

// Where the fields of the stream's IndexFault lie.
struct FaultFields {
  std::int64_t* raised;
  std::int64_t* index;
  std::int64_t* size;
};

// Dense tuples of `depth` indices, of which the i-th addresses an axis of sizes[i].
struct IndexTuples {
  const std::int64_t* data;
  int depth;
  std::int64_t sizes[kAllAxes];
  FaultFields fault;
};

// Copies rows of dense data, [batches, sizes..., row], to a dense output, [batches, per_batch,
// row].
struct GatherRowsParameters {
  const void* data;
  void* output;
  int element_size;
  Groups groups;
  Divisor per_batch;
  bool batches_share_indices;
  IndexTuples indices;
};

struct GatherElementsParameters {
  const void* data;
  void* output;
  int element_size;
  std::int64_t count;
  Shape<kAllAxes> shape;      // Of the output and the indices.
  Strides<kAllAxes> strides;  // Of the data. That of the indexed axis is in `column`.
  IndexTuples indices;
};

}  // namespace greenroom::cuda
