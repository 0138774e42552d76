// The part of NCCL's binary interface that we use, as it has been since version 2.14.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "device/collective/communicator.h"

namespace greenroom::nccl {

using Group = void*;

// NOLINTBEGIN(performance-enum-size): they are C's.
enum Code : int { kSuccess = 0, kInProgress = 7 };
enum Op : int { kSum = 0, kMax = 2, kMin = 3, kAverage = 4 };
enum Type : int {
  kInt8 = 0,
  kUint8 = 1,
  kInt32 = 2,
  kInt64 = 4,
  kFloat16 = 6,
  kFloat32 = 7,
  kFloat64 = 8,
  kBFloat16 = 9,
};
// NOLINTEND(performance-enum-size)

struct UniqueId {
  char bytes[128];
};

struct Config {
  size_t size = sizeof(Config);
  std::uint32_t magic = 0xcafebeef;
  std::uint32_t version = 21400;
  int blocking = 0;  // So that no call waits for another rank.
  int unused = 0;
};

struct Api {
  int (*get_unique_id)(UniqueId* id);
  int (*init_rank)(Group* group, int ranks, UniqueId id, int rank, Config* config);
  int (*get_async_error)(Group group, int* code);
  int (*abort)(Group group);
  int (*destroy)(Group group);
  const char* (*error_string)(int code);
  int (*all_reduce)(const void* input, void* output, size_t count, Type type, Op op, Group group,
                    void* stream);
  int (*reduce_scatter)(const void* input, void* output, size_t count, Type type, Op op,
                        Group group, void* stream);
  int (*all_gather)(const void* input, void* output, size_t count, Type type, Group group,
                    void* stream);
  int (*broadcast)(const void* input, void* output, size_t count, Type type, int root, Group group,
                   void* stream);
};

Result<Api> Load();

// ConnectNccl, on these functions and for the back end of that name.
Result<std::shared_ptr<Communicator>> Connect(const Api& api, std::shared_ptr<Communicator> host,
                                              std::string backend);

}  // namespace greenroom::nccl
