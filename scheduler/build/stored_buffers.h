// Buffers whose contents come from the model: constants and variables.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "graph/ir/graph.h"
#include "scheduler/build/task_graph.h"

namespace greenroom {

// The layout in which `constant` takes the least room: dense, except that an axis along which it
// repeats one element keeps its stride of 0.
Layout CompactLayout(const Tensor& constant);

// A buffer that is filled with `data` in `layout`, which is dense in some order or compact.
Buffer StoredBuffer(Buffer::Kind kind, const Value& value, const Tensor& data, DeviceId device,
                    const Layout& layout);

// The tensor whose bytes, as they lie, the buffer is filled with; or null.
const Tensor* VerbatimSource(const Buffer& buffer);

// Where such a buffer's contents are, if they are mapped from a model's file and aligned; or null.
std::shared_ptr<std::byte> MappedContents(const Buffer& buffer, Bytes alignment);

// Calls `fill` for the last time and drops it, and with it the host's copy. If nobody else holds
// that, it goes piece by piece where it can, so that it is never in memory twice.
Status FillAndDropSource(Buffer& buffer, void* memory);

// Whether the kernel of a packed buffer writes `bytes`, which have its size. Of a constant that is
// packed in slices it tries the first and the last.
Result<bool> PacksTo(const Buffer& buffer, const Tensor& bytes);
// Makes `bytes` the buffer's contents.
void FillFrom(Buffer& buffer, const Tensor& bytes);

// Gives each constant one buffer for each device and form in which kernels want it.
class ConstantBuffers {
 public:
  ConstantBuffers(const Graph& graph, TaskGraph& tasks) : graph_(graph), tasks_(tasks) {}

  BufferId Plain(ValueId constant, DeviceId device, const Layout& layout);
  // `kernel` must live until the buffer is filled.
  BufferId Packed(ValueId constant, DeviceId device, const Kernel& kernel, const Packing& packing);

 private:
  const Graph& graph_;
  TaskGraph& tasks_;
  std::map<std::tuple<ValueId, DeviceId, Dims, std::string>, BufferId> known_;
};

}  // namespace greenroom
