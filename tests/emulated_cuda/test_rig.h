// An emulator with a current context, a module and two streams, for the emulator's own tests.
#pragma once

#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <string_view>
#include <vector>

#include "tests/emulated_cuda/emulator.h"
#include "tests/emulated_cuda/test_kernels.h"

namespace greenroom::cuda {

// Fails the test unless `status` is the success of its library.
void Must(int status);

inline CUdeviceptr AddressOf(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

// For the thread that made it. At its end, a violation that no test asked about fails the test.
class TestRig {
 public:
  explicit TestRig(const EmulatorOptions& options = {});
  ~TestRig();

  float* Allocate(std::size_t count) const;
  float* Upload(const std::vector<float>& values) const;
  std::vector<float> Download(const float* from, std::size_t count) const;  // Through `first`.
  CUevent Record(CUstream stream) const;
  CUfunction Function(const char* name) const;
  CUresult Launch(const char* name, CUstream stream, TestParameters parameters, unsigned blocks = 2,
                  unsigned threads = 32) const;
  // out = in + 1.
  void Add(CUstream stream, const float* in, float* out, int count, int stride = 1) const;

  // Whether there are violations since the last call, and all of them contain `text`.
  bool Reported(std::string_view text);

  EmulatedCuda cuda;
  const Api& api;
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUstream first = nullptr;
  CUstream second = nullptr;

 private:
  std::size_t violations_seen_ = 0;
};

}  // namespace greenroom::cuda
