#pragma once

#include <fmt/format.h>

#include <span>
#include <string_view>

#include "device/device.h"
#include "graph/ir/attributes.h"
#include "session/op_tensor.h"

namespace greenroom {

// All that a built op depends on, as bytes. Each part has its length in front, so that different
// calls never share a key. A usual key needs no allocation.
class OpKey {
 public:
  OpKey(std::string_view op, const DeviceName& device, std::span<const OpTensor> inputs,
        const Attributes& attributes, size_t outputs);

  // For a dense tensor on the host, whose values decide shapes.
  void AddValues(const Tensor& tensor);

  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

 private:
  void AddWord(std::uint64_t word);
  void AddBytes(const void* data, size_t size);
  void AddAttribute(const Attribute& attribute);

  fmt::basic_memory_buffer<char, 512> bytes_;
};

}  // namespace greenroom
