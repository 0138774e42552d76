// The functions of files.h for checkpoints.

#include <algorithm>
#include <iterator>

#include "base/errors.h"
#include "device/collective/host_exchange.h"
#include "graph/io/safetensors/checkpoint_file.h"
#include "graph/ir/digest.h"
#include "graph/tensor/copy_elements.h"
#include "graph/tensor/shard.h"
#include "session/all_variables.h"
#include "session/files.h"
#include "session/session.h"

namespace greenroom {
namespace {

using Types = std::map<std::string, TensorType>;

Status RequireSameVariables(const Types& stored, const Types& types) {
  for (const auto& [name, type] : types) {
    const auto saved = stored.find(name);
    if (saved == stored.end()) return InvalidArgument("it lacks the variable {}", Quoted(name));
    if (saved->second != type) {
      return InvalidArgument("its {} is {}, and the model's is {}", Quoted(name),
                             saved->second.ToString(), type.ToString());
    }
  }
  for (const auto& [name, type] : stored) {
    if (!types.contains(name))
      return InvalidArgument("this one has no variable {}, in any graph added so far",
                             Quoted(name));
  }
  return {};
}

// Rank 0 writes the file. It calls for one sharded variable after the other, and then says how the
// writing went.
class ShardedWriter {
 public:
  explicit ShardedWriter(const AllVariables& all)
      : all_(all), ranks_(*all.replicas), wholes_(all.sharded) {}

  Status Write(const std::string& path, const TrainingPosition& position) {
    const Types& types = all_.types;
    Digest digest;
    digest.Add(kName);
    for (const auto& [name, whole] : wholes_) digest.Add(name).Add(types.at(name));
    GR_TRY(Agree(ranks_, kName, {.exchanges = digest.value()}));
    if (ranks_.rank() != 0) return Serve();

    Status status = CatchExceptions([&] {
      return WriteCheckpointFile(path, position.step, position.batches, types,
                                 [&](const std::string& name) { return ValueOf(name); });
    });
    status.Update(Call(status.ok() ? kWritten : kNotWritten).status());
    return status;
  }

 private:
  static constexpr std::string_view kName = "saving a checkpoint";
  static constexpr std::int64_t kWritten = -1;
  static constexpr std::int64_t kNotWritten = -2;

  Result<std::int64_t> Call(std::int64_t request) {
    GR_ASSIGN(const Tensor own, Tensor::From<std::int64_t>({}, {request}));
    GR_ASSIGN(const Tensor first, TakeFromFirst(ranks_, kName, own));
    return first.ToIntegers()[0];
  }

  Result<Tensor> ValueOf(const std::string& name) {
    const auto sharded = wholes_.find(name);
    if (sharded == wholes_.end()) return all_.store.Read(name);
    GR_TRY(Call(std::distance(wholes_.begin(), sharded)).status());
    return all_.Gather(kName, name);
  }

  Status Serve() {
    while (true) {
      GR_ASSIGN(const std::int64_t request, Call(0));
      if (request == kWritten) return {};
      if (request < 0 || request >= std::ssize(wholes_))
        return Failed("rank 0 could not write the checkpoint");
      GR_TRY(all_.Gather(kName, std::next(wholes_.begin(), request)->first).status());
    }
  }

  const AllVariables& all_;
  Communicator& ranks_;
  const std::map<std::string, Dims>& wholes_;
};

Result<Tensor> OwnPart(const AllVariables& all, const std::string& name, const Tensor& whole) {
  if (!all.sharded.contains(name)) return whole;
  const auto shard = ShardOf(whole.dims(), all.replicas->rank(), all.replicas->ranks());
  return shard ? whole.View(shard->Within(whole.layout())).Clone() : whole;
}

Result<Tensor> AsVariable(const std::string& name, const Tensor& value, const TensorType& type) {
  if (value.type() == type) return value;
  if (value.dims() != type.dims || !IsFloat(value.dtype()) || !IsFloat(type.dtype)) {
    return InvalidArgument("its {} is {}, and the model's is {}", Quoted(name),
                           value.type().ToString(), type.ToString());
  }
  return ConvertWidth(value, type.dtype);
}

// Reads the whole file before it sets any variable. `choose` gives the value that one of its
// tensors stands for, or nothing to skip it. `check` then gets the types of those that were chosen.
Result<TrainingPosition> SetVariables(
    const std::string& path, Session& session,
    FunctionRef<Result<std::optional<Tensor>>(const Types&, const std::string&, const Tensor&)>
        choose,
    FunctionRef<Status(const Types& chosen, const Types& variables)> check) {
  TrainingPosition position;
  GR_TRY(AllVariables::With(session, [&](const AllVariables& all) -> Status {
    Types chosen;
    std::map<std::string, Tensor> parts;
    const auto take = [&](const std::string& name, const Tensor& stored) -> Status {
      GR_ASSIGN(const std::optional<Tensor> whole, choose(all.types, name, stored));
      if (!whole) return {};
      chosen[name] = whole->type();
      GR_ASSIGN(parts[name], OwnPart(all, name, *whole));
      return {};
    };
    GR_ASSIGN(position.step,
              CatchExceptions([&] { return ReadCheckpointFile(path, take, position.batches); }));
    GR_TRY(check(chosen, all.types));
    for (const auto& [name, part] : parts) GR_TRY(all.store.Write(name, part));
    return {};
  }));
  return position;
}

}  // namespace

Status SaveCheckpoint(const std::string& path, Session& session, std::int64_t step) {
  return SaveCheckpoint(path, session, TrainingPosition{step, step});
}

Status SaveCheckpoint(const std::string& path, Session& session, const TrainingPosition& position) {
  return AllVariables::With(session, [&](const AllVariables& all) {
    if (!all.sharded.empty()) return ShardedWriter(all).Write(path, position);
    return WriteCheckpointFile(path, position.step, position.batches, all.types,
                               [&](const std::string& name) { return all.store.Read(name); });
  });
}

Result<Checkpoint> ReadCheckpoint(const std::string& path) {
  return CatchExceptions([&]() -> Result<Checkpoint> {
    Checkpoint checkpoint;
    const auto take = [&](const std::string& name, const Tensor& value) {
      checkpoint.variables[name] = value;
      return Status();
    };
    GR_ASSIGN(checkpoint.step, ReadCheckpointFile(path, take, checkpoint.batches));
    return checkpoint;
  });
}

Result<std::int64_t> LoadCheckpoint(const std::string& path, Session& session) {
  GR_ASSIGN(const TrainingPosition position, ResumeFromCheckpoint(path, session));
  return position.step;
}

Result<TrainingPosition> ResumeFromCheckpoint(const std::string& path, Session& session) {
  const auto choose = [](const Types&, const std::string&,
                         const Tensor& stored) -> Result<std::optional<Tensor>> { return stored; };
  return SetVariables(path, session, choose, [&](const Types& chosen, const Types& variables) {
    return RequireSameVariables(chosen, variables)
        .In(Format("the checkpoint {} is of another model", Quoted(path)));
  });
}

Result<LoadedWeights> LoadWeights(const std::string& path, Session& session) {
  LoadedWeights loaded;
  const auto choose = [&](const Types& variables, const std::string& name,
                          const Tensor& stored) -> Result<std::optional<Tensor>> {
    const auto variable = variables.find(name);
    if (variable == variables.end()) {
      loaded.unused.push_back(name);
      return std::nullopt;
    }
    GR_ASSIGN(Tensor value, AsVariable(name, stored, variable->second));
    return value;
  };
  const auto note_missing = [&](const Types& chosen, const Types& variables) {
    for (const auto& [name, type] : variables) {
      if (!chosen.contains(name)) loaded.missing.push_back(name);
    }
    return Status();
  };
  GR_TRY(SetVariables(path, session, choose, note_missing).status());
  return loaded;
}

}  // namespace greenroom
