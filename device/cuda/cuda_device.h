#pragma once

#include "base/bytes.h"
#include "base/disk_cache.h"
#include "device/cuda/api.h"
#include "device/device.h"

namespace greenroom::cuda {

struct Options {
  // Whether the pool maps pages itself, where the device supports that, or calls cuMemAlloc.
  bool virtual_memory = true;
  // The most page-locked host memory that a device holds, for staging and swapping.
  Bytes pinned_limit = Bytes::MiB(1024);
  DiskCache compiled;  // For what NVRTC and cuDNN compile.
};

// The back end over a given function table, which it copies.
Backend MakeBackend(const Api& api, const Options& options = {});

}  // namespace greenroom::cuda
