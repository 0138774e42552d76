// Buffers whose contents come from the model: constants and variables.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "graph/graph.h"
#include "scheduler/task_graph.h"

namespace greenroom {

// The layout in which `constant` takes the least room: dense, except that an axis along which it
// repeats one element keeps its stride of 0.
Layout CompactLayout(const Tensor& constant);

// A buffer that is filled with `data` in `layout`, which is dense in some order or compact.
Buffer StoredBuffer(Buffer::Kind kind, const Value& value, const Tensor& data, DeviceId device,
                    const Layout& layout);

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
