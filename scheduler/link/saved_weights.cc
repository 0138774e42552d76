#include "scheduler/link/saved_weights.h"

#include <map>

#include "scheduler/build/stored_buffers.h"

namespace greenroom {

Result<Bytes> AdoptPackedWeights(const Precompiled& saved, TaskGraph& graph) {
  std::map<std::pair<const void*, std::string_view>, const Tensor*> index;
  for (const auto& [source, form, bytes] : saved.packed) {
    if (const auto storage = source.lock()) index[{storage.get(), form}] = &bytes;
  }
  std::map<std::string_view, bool> agreeing;
  Bytes adopted;
  for (Buffer& buffer : graph.buffers) {
    if (!buffer.packed) continue;
    const auto found = index.find({buffer.source.lock().get(), buffer.form});
    if (found == index.end() || found->second->type().bytes() != buffer.size) continue;
    const auto [verdict, is_first] = agreeing.try_emplace(buffer.form);
    if (is_first) {
      GR_ASSIGN(verdict->second, PacksTo(buffer, *found->second));
    }
    if (!verdict->second) continue;
    FillFrom(buffer, *found->second);
    adopted += buffer.size;
  }
  return adopted;
}

}  // namespace greenroom
