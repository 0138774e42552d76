// Executes a kernel that was compiled for the host: its blocks one after another, and the threads
// of a block in turns that end at barriers and shuffles. One grid runs at a time in the process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

namespace greenroom::cuda::emulated {

struct Dim3 {
  unsigned x, y, z;
};

struct HostKernel {
  const char* name;
  std::size_t parameter_bytes;
  unsigned most_threads;                            // In a block.
  std::function<void(const void* parameters)> run;  // One thread.
};

// Kernels register themselves before main.
bool RegisterKernel(const HostKernel& kernel);
const HostKernel* FindKernel(const char* name);

// The stand-in for NVRTC makes an image of this and the source. Loading it calls `read_source`,
// which the product's kernels set. That gives nothing for a source that it does not understand.
inline constexpr std::string_view kSourceImage = "source:";
inline std::optional<HostKernel> (*read_source)(std::string_view source) = nullptr;

// Throws a DeviceFault. CUDA promises no order of blocks or threads, so a correct kernel gives the
// same result `backwards`.
void RunGrid(const HostKernel& kernel, const void* parameters, Dim3 grid, Dim3 block,
             bool backwards);

// The rest is for the thread that is running.

inline constexpr int kWarpSize = 32;

struct ThreadPosition {
  Dim3 thread, block, block_size, grid_size;
  int lane;
};
inline ThreadPosition position;

// `line` tells barriers apart.
void SynchronizeBlock(int line);
// Meets the lanes of `mask`, and returns the `value` that lane `source` brought.
std::uint64_t ExchangeInWarp(unsigned mask, std::uint64_t value, int source);

}  // namespace greenroom::cuda::emulated
