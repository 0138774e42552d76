#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "device/cuda/kernels/descriptor.h"
#include "graph/tensor/dtype.h"

namespace greenroom::cuda {

// Matrices at even distances, of which either the rows or the columns are contiguous.
struct MatrixStack {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool column_major = false;
  std::int64_t pitch = 0;         // From one contiguous row or column to the next.
  std::int64_t batch_stride = 0;  // Zero repeats one matrix.
};

// output = epilogue(a b + residual) for each of `batch` pairs, in float32. The output is row-major,
// and the residual lies like it.
struct GemmProblem {
  DType dtype = DType::kFloat32;
  std::int64_t batch = 1;
  MatrixStack a;
  MatrixStack b;
  MatrixStack output;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
};

// A matmul on cuBLASLt, with its algorithms chosen. Immutable; the Gpu must outlive it.
class CublasGemm {
 public:
  struct Addresses {
    const void* a;
    const void* b;
    const void* bias;      // Null unless the epilogue adds one.
    const void* residual;  // Or null.
    void* output;
    void* workspace;
  };

  // Unsupported if cuBLASLt has no algorithm for the problem.
  static Result<CublasGemm> Prepare(Gpu& gpu, const GemmProblem& problem);

  Bytes workspace() const { return Bytes(aligned_.workspaceSize); }
  // Unsupported if it declines only now.
  Status Launch(CUstream stream, const Addresses& addresses) const;

 private:
  CublasGemm(Gpu& gpu, const GemmProblem& problem) : gpu_(&gpu), problem_(problem) {}

  Result<Descriptor<cublasLtMatrixLayout_t>> Describe(const MatrixStack& stack) const;
  Result<Descriptor<cublasLtMatmulDesc_t>> DescribeOperation(std::uintptr_t bias) const;
  Result<cublasLtMatmulHeuristicResult_t> Choose(std::uint32_t alignment, Bytes workspace) const;

  Gpu* gpu_;
  GemmProblem problem_;
  Descriptor<cublasLtMatrixLayout_t> a_;
  Descriptor<cublasLtMatrixLayout_t> b_;
  Descriptor<cublasLtMatrixLayout_t> output_;
  // Only a launch knows where a view starts, so there is an algorithm for addresses that are
  // aligned for vectors, and one for any others.
  cublasLtMatmulHeuristicResult_t aligned_{};
  cublasLtMatmulHeuristicResult_t unaligned_{};
};

}  // namespace greenroom::cuda
