#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/disk_cache.h"
#include "device/cuda/context.h"
#include "device/cuda/launch_target.h"

namespace greenroom::cuda {

// The code that runs on one GPU: our kernels' modules and the libraries' handles. Thread-safe. Its
// calls need the context to be current.
class OpenGpu final : public Gpu {
 public:
  // A cuDNN handle on loan, for one thread at a time. It must go before its OpenGpu, and after the
  // work that was queued through it has ended.
  struct CudnnReturn {
    OpenGpu* gpu;
    void operator()(cudnnHandle_t handle) const;
  };
  using Cudnn = std::unique_ptr<cudnnContext, CudnnReturn>;

  static Result<std::shared_ptr<OpenGpu>> Create(std::shared_ptr<Context> context, Tf32 tf32,
                                                 DiskCache compiled);
  OpenGpu(const OpenGpu&) = delete;
  OpenGpu& operator=(const OpenGpu&) = delete;
  ~OpenGpu() override;

  // Handles are kept for reuse: making one is slow, and destroying one waits for the whole device.
  Result<Cudnn> BorrowCudnn(CUstream stream);

  const Api& api() const override { return context_->api(); }
  int multiprocessors() const override { return context_->properties().multiprocessors; }
  Tf32 tf32() const override { return tf32_; }
  Result<CUfunction> Function(const char* name) override;
  Result<CUfunction> Chain(const std::string& source) override;
  cublasLtHandle_t cublas() const override { return cublas_; }

  Status Check(CUresult result, std::string_view call) override {
    return context_->Check(result, call);
  }
  Status Check(cublasStatus_t result, std::string_view call) override {
    return context_->Check(result, call);
  }
  Status Check(cudnnStatus_t result, std::string_view call) override {
    return context_->Check(result, call);
  }

 private:
  OpenGpu(std::shared_ptr<Context> context, Tf32 tf32, DiskCache compiled)
      : context_(std::move(context)), tf32_(tf32), compiled_(std::move(compiled)) {}

  const std::shared_ptr<Context> context_;
  const Tf32 tf32_;
  const DiskCache compiled_;
  CUmodule module_ = nullptr;
  cublasLtHandle_t cublas_ = nullptr;

  std::mutex mutex_;
  std::map<std::string, CUfunction, std::less<>> functions_;
  std::map<std::string, CUfunction> chains_;  // By their source, which names no size.
  std::vector<CUmodule> chain_modules_;
  std::vector<cudnnHandle_t> idle_cudnn_;
};

}  // namespace greenroom::cuda
