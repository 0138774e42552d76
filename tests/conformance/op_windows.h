// The shapes on which convolutions, pools and their gradients are checked.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/ir/attributes.h"
#include "tests/conformance/op_operands.h"

namespace greenroom {

struct Window {
  Dims input;
  Dims taps;
  Dims strides;
  Dims before;
  Dims after;
  Dims dilations = Dims(taps.size(), 1);

  Dims Output(std::int64_t channels) const {
    Dims dims = {input[0], channels};
    for (size_t i = 0; i < taps.size(); ++i) {
      const std::int64_t reach = (taps[i] - 1) * dilations[i] + 1;
      dims.push_back((input[2 + i] + before[i] + after[i] - reach) / strides[i] + 1);
    }
    return dims;
  }

  Attributes With(const std::string& key, std::int64_t value) const {
    return {{"kernel_shape", taps}, {"strides", strides}, {"dilations", dilations},
            {"pads_begin", before}, {"pads_end", after},  {key, value}};
  }
};

struct Convolution {
  Window window;
  std::int64_t channels;
  std::int64_t groups = 1;

  Dims Weights() const {
    Dims dims = window.taps;
    dims.insert(dims.begin(), {channels, window.input[1] / groups});
    return dims;
  }
};

inline std::vector<Convolution> VariedConvolutions() {
  return {{{{2, 5, 19}, {3}, {2}, {1}, {1}, {2}}, 6},
          {{{1, 3, 17, 15}, {7, 7}, {2, 2}, {3, 3}, {3, 3}}, 8},
          {{{2, 16, 5, 6}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}, 24},
          {{{1, 8, 1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}, 1},
          {{{1, 3, 12, 8}, {4, 4}, {4, 4}, {0, 0}, {0, 0}}, 7},
          {{{1, 4, 9, 10}, {3, 2}, {1, 2}, {2, 0}, {2, 0}, {2, 3}}, 5},
          {{{1, 4, 8, 8}, {3, 3}, {2, 2}, {0, 0}, {1, 1}}, 6},
          {{{1, 4, 8, 8}, {3, 3}, {2, 2}, {1, 1}, {0, 0}}, 6},
          {{{2, 6, 7, 6}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, 8, 2},
          {{{1, 6, 7, 6}, {2, 2}, {1, 1}, {0, 1}, {1, 0}}, 9, 3},
          {{{2, 12, 9, 7}, {3, 3}, {2, 2}, {1, 1}, {1, 1}}, 12, 12},
          {{{1, 7, 11}, {5}, {1}, {4}, {0}}, 7, 7},
          {{{1, 3, 6, 6}, {3, 3}, {1, 1}, {1, 1}, {1, 1}}, 6, 3},
          {{{2, 3, 5, 6, 4}, {3, 2, 3}, {1, 2, 1}, {1, 0, 1}, {1, 0, 1}}, 4}};
}

inline std::vector<Window> VariedPools() {
  return {{{2, 3, 17}, {4}, {3}, {1}, {2}},
          {{2, 8, 12, 11}, {3, 3}, {2, 2}, {1, 1}, {1, 1}},
          {{1, 5, 9, 10}, {2, 3}, {1, 2}, {0, 1}, {1, 0}, {2, 2}},
          {{1, 18, 7, 7}, {7, 7}, {1, 1}, {0, 0}, {0, 0}},
          {{2, 1, 5, 4, 6}, {2, 3, 2}, {2, 1, 2}, {1, 1, 0}, {0, 1, 1}}};
}

// Channels last, from an address that is not aligned for vectors.
inline Tensor MisalignedChannelsLast(Operands& operands, const TensorType& type) {
  const Tensor storage = operands.Numbers(type, View::kOddOffset);
  return storage.View(
      {type.dims, Layout::ChannelsLast(type.dims).strides, storage.layout().offset});
}

}  // namespace greenroom
