// Communicators whose library is reached through Python.
#include "python/binding/communicator_binding.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/errors.h"
#include "base/function_ref.h"
#include "device/collective/host_exchange.h"
#include "device/collective/providers.h"
#include "graph/ir/digest.h"
#include "graph/tensor/shard.h"
#include "python/binding/array.h"
#include "python/binding/bindings.h"
#include "python/binding/exceptions.h"

namespace greenroom::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using Kind = Collective::Kind;
using Self = const BoundCommunicator&;

class PythonCommunicator final : public Communicator {
 public:
  PythonCommunicator(Membership membership, nb::object transport)
      : Communicator(std::move(membership)), transport_(transport.release()) {}
  PythonCommunicator(const PythonCommunicator&) = delete;
  PythonCommunicator& operator=(const PythonCommunicator&) = delete;
  ~PythonCommunicator() override {
    WithGil([&] { transport_.dec_ref(); });
  }

  Status Start(const Collective& collective) override {
    static constexpr const char* kKinds[] = {"all_reduce", "all_gather", "reduce_scatter",
                                             "broadcast"};
    static constexpr const char* kOperations[] = {"sum", "max", "min", "mean"};
    const auto lend = [&](void* data, Kind whole_for) {
      const std::int64_t count = static_cast<std::int64_t>(collective.count) *
                                 (collective.kind == whole_for ? ranks() : 1);
      return Array{{collective.dtype, Layout::Dense({count}), Borrowed(data)}};
    };
    return Call([&] {
             transport_.attr("start")(kKinds[static_cast<size_t>(collective.kind)],
                                      lend(collective.input, Kind::kReduceScatter),
                                      lend(collective.output, Kind::kAllGather),
                                      kOperations[static_cast<size_t>(collective.operation)],
                                      collective.root);
             return true;
           })
        .status();
  }

  Result<bool> Wait(Seconds patience) override {
    return Call([&] { return nb::cast<bool>(transport_.attr("wait")(patience.count())); });
  }

  bool Abort() override {
    const Result<bool> let_go = Call([&] { return nb::cast<bool>(transport_.attr("abort")()); });
    return let_go.ok() && *let_go;
  }

 private:
  static Result<bool> Call(FunctionRef<bool()> body) {
    Result<bool> result = Unavailable("Python has exited");
    WithGil([&] {
      try {
        result = body();
      } catch (const nb::python_error& error) {
        result = Failed("{}", DescribeException(error));
      }
    });
    return result;
  }

  const nb::handle transport_;  // Owned.
};

void Create(BoundCommunicator* self, nb::object transport, int rank, int ranks, double timeout) {
  const Communicator::Membership membership{rank, ranks, Communicator::Seconds(timeout)};
  Check(membership.Check());
  new (self)
      BoundCommunicator{std::make_shared<PythonCommunicator>(membership, std::move(transport))};
}

void AgreeOn(Self self, const std::string& name, const std::string& what, std::uint64_t bytes) {
  const Intent intent{.exchanges = Digest().Add(name).Add(what).value(), .bytes = bytes};
  Check(WithoutGil([&] { return Agree(*self.communicator, name, intent); }));
}

Array ValueOfFirstRank(Self self, const std::string& name, nb::handle value) {
  const Tensor own = Check(ImportToKeep(value));
  return {Check(WithoutGil([&] { return TakeFromFirst(*self.communicator, name, own); }))};
}

Array JoinShards(Self self, const std::string& name, nb::handle value, const Dims& whole) {
  const Tensor own = Check(ImportToKeep(value));
  Check(TensorType{own.dtype(), whole}.Check());
  return {Check(WithoutGil([&] { return GatherShards(*self.communicator, name, own, whole); }))};
}

nb::object OwnShard(Self self, const Dims& whole) {
  Check(TensorType{DType::kUint8, whole}.Check());
  const auto shard = ShardOf(whole, self.communicator->rank(), self.communicator->ranks());
  if (!shard) return nb::none();
  return nb::make_tuple(shard->axis, shard->start, shard->count);
}

BoundCommunicator WithNccl(Self self) {
  return {Check(WithoutGil([&] { return ConnectNccl(self.communicator); }))};
}

}  // namespace

void BindCommunicators(nb::module_& module) {
  nb::class_<BoundCommunicator>(module, "Communicator")
      .def("__init__", Create, "transport"_a, "rank"_a, "ranks"_a, "timeout"_a)
      .def_prop_ro("rank", [](Self self) { return self.communicator->rank(); })
      .def_prop_ro("ranks", [](Self self) { return self.communicator->ranks(); })
      .def("with_nccl", WithNccl)
      .def("agree", AgreeOn, "name"_a, "what"_a, "size"_a)
      .def("take_from_first", ValueOfFirstRank, "name"_a, "value"_a)
      .def("gather_shards", JoinShards, "name"_a, "value"_a, "whole"_a)
      .def("shard_of", OwnShard, "whole"_a);
}

}  // namespace greenroom::python
