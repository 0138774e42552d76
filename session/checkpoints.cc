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

Status Differs(const std::string& name, const TensorType& stored, const TensorType& type) {
  return InvalidArgument("its {} is {}, and the model's is {}", Quoted(name), stored.ToString(),
                         type.ToString());
}

Status RequireSameVariables(const Types& stored, const Types& types) {
  for (const auto& [name, type] : types) {
    const auto saved = stored.find(name);
    if (saved == stored.end()) return InvalidArgument("it lacks the variable {}", Quoted(name));
    if (saved->second != type) return Differs(name, saved->second, type);
  }
  for (const auto& [name, type] : stored) {
    if (!types.contains(name))
      return InvalidArgument("this one has no variable {}, in any graph added so far",
                             Quoted(name));
  }
  return {};
}

// A whole variable, or a piece of the table behind it.
Result<Tensor> RowsOf(const AllVariables& all, const std::string& name, std::int64_t first) {
  if (!all.cached.contains(name)) return all.store.Read(name);
  return all.store.ReadRows(name, first, PieceOfTable(all.types.at(name), first));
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
      return WriteCheckpointFile(
          path, position.step, position.batches, types,
          [&](const std::string& name, std::int64_t first) { return ValueOf(name, first); });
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

  Result<Tensor> ValueOf(const std::string& name, std::int64_t first) {
    const auto sharded = wholes_.find(name);
    if (sharded == wholes_.end()) return RowsOf(all_, name, first);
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

bool Converts(const TensorType& stored, const TensorType& type) {
  return stored == type ||
         (stored.dims == type.dims && IsFloat(stored.dtype) && IsFloat(type.dtype));
}

// The tables go first, since only their stores are likely to fail.
Status WriteAll(const AllVariables& all, const std::map<std::string, StoredTable>& tables,
                const std::map<std::string, Tensor>& parts) {
  for (const auto& [name, table] : tables) {
    const Status written =
        table.ForEachPiece([&](std::int64_t first, const Tensor& stored) -> Status {
          GR_ASSIGN(const Tensor rows, ConvertWidth(stored, all.types.at(name).dtype));
          return all.store.WriteRows(name, first, rows);
        });
    GR_TRY(written.In("the tables are loaded in part, so load the file again"));
  }
  for (const auto& [name, part] : parts) GR_TRY(all.store.Write(name, part));
  return {};
}

// Reads the whole file, and gives `check` its types and the session's, before it sets any variable.
Result<TrainingPosition> SetVariables(
    const std::string& path, Session& session,
    FunctionRef<Status(const Types& stored, const Types& variables)> check) {
  TrainingPosition position;
  GR_TRY(AllVariables::With(session, [&](const AllVariables& all) -> Status {
    Types stored;
    std::map<std::string, Tensor> parts;
    const auto take = [&](const std::string& name, const Tensor& value) -> Status {
      stored[name] = value.type();
      const auto variable = all.types.find(name);
      if (variable == all.types.end() || !Converts(value.type(), variable->second)) return {};
      GR_ASSIGN(const Tensor whole, ConvertWidth(value, variable->second.dtype));
      GR_ASSIGN(parts[name], OwnPart(all, name, whole));
      return {};
    };
    GR_ASSIGN(CheckpointContents contents,
              CatchExceptions([&] { return ReadCheckpointFile(path, take, all.cached); }));
    position = {contents.step, contents.batches};
    const Types slots = all.store.Types();
    std::erase_if(contents.tables, [&](const auto& entry) {
      const auto& [name, table] = entry;
      // A checkpoint may have a cache's slots in the place of its table, which then stays as it is.
      const bool has_slots = table.type == slots.at(name) && table.type != all.types.at(name);
      stored[name] = has_slots ? all.types.at(name) : table.type;
      return has_slots;
    });
    GR_TRY(check(stored, all.types));
    return WriteAll(all, contents.tables, parts);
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
    return WriteCheckpointFile(
        path, position.step, position.batches, all.types,
        [&](const std::string& name, std::int64_t first) { return RowsOf(all, name, first); });
  });
}

Result<Checkpoint> ReadCheckpoint(const std::string& path) {
  return CatchExceptions([&]() -> Result<Checkpoint> {
    Checkpoint checkpoint;
    const auto take = [&](const std::string& name, const Tensor& value) {
      checkpoint.variables[name] = value;
      return Status();
    };
    GR_ASSIGN(const CheckpointContents contents, ReadCheckpointFile(path, take));
    checkpoint.step = contents.step;
    checkpoint.batches = contents.batches;
    return checkpoint;
  });
}

Result<std::int64_t> LoadCheckpoint(const std::string& path, Session& session) {
  GR_ASSIGN(const TrainingPosition position, ResumeFromCheckpoint(path, session));
  return position.step;
}

Result<TrainingPosition> ResumeFromCheckpoint(const std::string& path, Session& session) {
  return SetVariables(path, session, [&](const Types& stored, const Types& variables) {
    return RequireSameVariables(stored, variables)
        .In(Format("the checkpoint {} is of another model", Quoted(path)));
  });
}

Result<LoadedWeights> LoadWeights(const std::string& path, Session& session) {
  LoadedWeights loaded;
  const auto compare = [&](const Types& stored, const Types& variables) -> Status {
    for (const auto& [name, type] : stored) {
      const auto variable = variables.find(name);
      if (variable == variables.end()) {
        loaded.unused.push_back(name);
      } else if (!Converts(type, variable->second)) {
        return Differs(name, type, variable->second).In(Quoted(path));
      }
    }
    for (const auto& [name, type] : variables) {
      if (!stored.contains(name)) loaded.missing.push_back(name);
    }
    return {};
  };
  GR_TRY(SetVariables(path, session, compare).status());
  return loaded;
}

}  // namespace greenroom
