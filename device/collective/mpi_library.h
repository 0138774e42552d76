// The part of Open MPI's binary interface that we use. Its handles are pointers.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/status.h"

namespace greenroom::mpi {

using Handle = void*;
using Reducer = void(const void* from, void* into, const int* count, Handle* type);

inline constexpr int kThreadSerialized = 2;
inline constexpr int kThreadMultiple = 3;
inline constexpr std::uintptr_t kInPlace = 1;

struct Api {
  int (*initialized)(int* flag);
  int (*finalized)(int* flag);
  int (*init_thread)(int* argc, char*** argv, int required, int* provided);
  int (*query_thread)(int* provided);
  int (*finalize)();
  int (*error_string)(int code, char* text, int* length);
  int (*comm_rank)(Handle group, int* rank);
  int (*comm_size)(Handle group, int* size);
  int (*comm_idup)(Handle group, Handle* copy, Handle* request);
  int (*comm_free)(Handle* group);
  int (*comm_set_errhandler)(Handle group, Handle handler);
  int (*op_create)(Reducer* function, int commutes, Handle* op);
  int (*op_free)(Handle* op);
  int (*test)(Handle* request, int* done, void* status);
  int (*ibarrier)(Handle group, Handle* request);
  int (*ibcast)(void* data, int count, Handle type, int root, Handle group, Handle* request);
  int (*iallreduce)(const void* input, void* output, int count, Handle type, Handle op,
                    Handle group, Handle* request);
  int (*ireduce_scatter_block)(const void* input, void* output, int count, Handle type, Handle op,
                               Handle group, Handle* request);
  int (*iallgather)(const void* input, int input_count, Handle input_type, void* output,
                    int output_count, Handle output_type, Handle group, Handle* request);

  Handle world, errors_return;
  Handle sum, max, min;
  Handle float32, float64, int8, uint8, uint16, int32, int64;

  Status Check(int code, std::string_view call) const;
};

Result<Api> Load();

}  // namespace greenroom::mpi
