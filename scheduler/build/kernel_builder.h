// The state of BuildKernels, which its source files share.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "scheduler/build/build_kernels.h"
#include "scheduler/build/stored_buffers.h"

namespace greenroom {

class KernelBuilder {
 public:
  KernelBuilder(const Devices& devices, WorkerPool& workers, Graph& graph, Residency residency)
      : devices_(devices),
        workers_(workers),
        host_(devices.size() - 1),
        ports_(residency.ports_on_device ? kPrimaryDevice : host_),
        residency_(std::move(residency)),
        graph_(graph),
        constants_(graph, result_) {}

  Result<TaskGraph> Build();

 private:
  // Where a value's elements are, and which tasks must be over before they are read.
  struct Location {
    BufferId buffer;
    SymbolicLayout layout;
    ShortList<TaskId> ready;
  };

  static void Append(ShortList<TaskId>& to, const ShortList<TaskId>& more) {
    to.insert(to.end(), more.begin(), more.end());
  }

  Status AddNode(const Node& node);
  void AddInputsAndVariables();
  Location& Place(ValueId value);
  // A constant is placed on the host when something other than a kernel needs its location.
  const Location& LocationOf(ValueId value);
  DeviceId DeviceOf(ValueId value) { return result_.buffers[LocationOf(value).buffer].device; }

  ShortList<TaskId> ControlDependencies(const Node& node);
  Status AddView(const Node& node);
  ValueId NewCopyOf(ValueId value);
  Result<ValueId> Copied(ValueId value, const Dims& order, DeviceId device);
  // `value` or a copy of it, on the same device.
  Result<ValueId> InLayout(ValueId value, const SymbolicLayout& layout);
  // `value` or a copy of it. One of the two devices is the host.
  Result<ValueId> OnDevice(ValueId value, DeviceId device);
  // A new copy, on the other of the two.
  Result<ValueId> Transferred(ValueId value, DeviceId device);

  Bytes Alignment(DeviceId device) const { return devices_[device]->device().info().alignment; }

  Status AddKernel(const Node& node, DeviceId device);
  // Brings the inputs to the device, and asks for the kernel with the layouts that they have there.
  Result<KernelRequest> RequestFor(const Node& node, DeviceId device, std::vector<ValueId>& inputs);
  // `layout`, which a kernel asks for at the hints, at any sizes.
  SymbolicLayout DenseLike(ValueId value, const Layout& layout) const;
  BufferId NewBuffer(std::string name, DeviceId device, Dim bytes);
  // Whether the buffer is known to be exactly as large as the value.
  bool Fills(ValueId value, BufferId buffer) const;
  // These three prepare `task`, which must be the next one to be added.
  void Read(ValueId value, Task& task);
  void Write(ValueId value, BufferId buffer, SymbolicLayout layout, Task& task);
  BufferId Overwrite(ValueId variable, Task& task);
  void AddTask(Task task);

  // A buffer at the ports that holds the value alone and row-major. Usually its kernel writes
  // there.
  Result<BufferId> OutputBuffer(ValueId value);

  // In shared_operands.cc: operands that lie in a group, or in the place of another.

  // Whether `value` is all of a buffer that could become a part of a group.
  bool CanJoin(ValueId value, DeviceId device, const Layout& layout);
  // Makes a group of `values`, each in its one of `layouts`, and puts copies in the place of those
  // that cannot join.
  Result<BufferId> Join(const std::string& name, std::vector<ValueId>& values,
                        const std::vector<Layout>& layouts, DeviceId device, Bytes guard);
  // A memory order in which a Concat's parts are aligned stretches of its output, if at least half
  // of its bytes can be computed there. Otherwise one kernel for all parts does better.
  std::optional<Dims> OrderWithoutCopy(const Node& node, DeviceId device);
  Status AddConcat(const Node& node, DeviceId device, const Dims& order);
  // Gives the groups. A kernel that asks for some of its inputs to be contiguous packs none of
  // them.
  Result<std::vector<BufferId>> JoinInputs(const Node& node, const KernelPlan& plan,
                                           DeviceId device, std::vector<ValueId>& inputs);
  void JoinOutputs(const KernelPlan& plan, Task& task);
  // The kernel's reuses in which the output has exactly the input's elements, and nothing else that
  // the kernel reads lies there.
  ShortList<Reuse, 2> UsableReuses(const Node& node, const std::vector<ValueId>& inputs,
                                   const KernelPlan& plan, const Task& task);

  // In kernel_recipes.cc.

  // `inputs` are those that the task reads, and `offered` has the layouts of the packed ones.
  RecipeId RecipeFor(const Node& node, const std::vector<ValueId>& inputs,
                     const std::vector<Layout>& offered, KernelPlan plan, const Task& task);

  // In offloaded_updates.cc.

  // The host updates a download of the weight, which then goes back into the variable.
  Status AddOffloadedUpdate(const Node& node);

  // In collective_tasks.cc.

  // Whether one node alone reads the value's memory, through whatever view.
  bool HasOneReader(ValueId value);
  // Its inputs are computed straight into a bucket, and reduced where they lie.
  Status AddCollective(const Node& node, DeviceId device);

  const Devices& devices_;
  WorkerPool& workers_;
  const DeviceId host_;
  const DeviceId ports_;  // Where the inputs and outputs are.
  const Residency residency_;
  Graph& graph_;
  TaskGraph result_;
  ConstantBuffers constants_;
  std::deque<Location> locations_;  // By value. References to them last.
  std::unordered_map<ValueId, std::vector<ValueId>> copies_;
  std::unordered_map<BufferId, ShortList<TaskId>>
      readers_;  // Of a variable, since its last update.

  KernelRecipes recipes_;
  std::unordered_map<std::string, RecipeId> recipe_ids_;

  // These are filled for the first collective.
  IdVector<ValueId, std::uint32_t> uses_;
  IdVector<ValueId, NodeId> producers_;
  TaskId last_collective_;
};

}  // namespace greenroom
