// cuBLASLt is column-major, so it sees the transpose of each row-major matrix. It is therefore
// asked for output' = b' a': its A is our b, its B is our a, and its bias runs along our columns.

#include "device/cuda/kernels/cublas_gemm.h"

#include <algorithm>
#include <initializer_list>
#include <numeric>

#include "base/errors.h"
#include "device/cuda/kernels/kernels.h"

namespace greenroom::cuda {
namespace {

// What Hopper's kernels may want. The budget counts only what the chosen kernel asks for.
constexpr Bytes kMostWorkspace = Bytes::MiB(32);

cudaDataType_t CublasType(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  return dtype == DType::kBFloat16 ? CUDA_R_16BF : CUDA_R_32F;
}

template <class T>
Status Set(Gpu& gpu, cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t key, T value) {
  return gpu.Check(gpu.api().cublasLtMatrixLayoutSetAttribute(layout, key, &value, sizeof(T)),
                   "cublasLtMatrixLayoutSetAttribute");
}

template <class T>
Status Set(Gpu& gpu, cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t key, T value) {
  return gpu.Check(gpu.api().cublasLtMatmulDescSetAttribute(operation, key, &value, sizeof(T)),
                   "cublasLtMatmulDescSetAttribute");
}

template <class T>
Status Set(Gpu& gpu, cublasLtMatmulPreference_t preference,
           cublasLtMatmulPreferenceAttributes_t key, T value) {
  return gpu.Check(
      gpu.api().cublasLtMatmulPreferenceSetAttribute(preference, key, &value, sizeof(T)),
      "cublasLtMatmulPreferenceSetAttribute");
}

// It calls a pitch or a batch beyond its limits an invalid value.
bool Declines(cublasStatus_t result) {
  return result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE ||
         result == CUBLAS_STATUS_ARCH_MISMATCH;
}

// The alignment in bytes of every row or column of a stack whose start has `alignment`.
std::uint32_t AlignmentThroughout(const MatrixStack& stack, DType dtype, std::uint32_t alignment) {
  const std::uint64_t step = std::gcd(stack.pitch, stack.batch_stride) * SizeOf(dtype);
  return static_cast<std::uint32_t>(std::gcd(step, alignment));
}

}  // namespace

Result<CublasGemm> CublasGemm::Prepare(Gpu& gpu, const GemmProblem& problem) {
  CublasGemm product(gpu, problem);
  GR_ASSIGN(product.a_, product.Describe(problem.a));
  GR_ASSIGN(product.b_, product.Describe(problem.b));
  GR_ASSIGN(product.output_, product.Describe(problem.output));
  GR_ASSIGN(product.aligned_, product.Choose(kVectorBytes, kMostWorkspace));
  const auto element = static_cast<std::uint32_t>(SizeOf(problem.dtype));
  GR_ASSIGN(product.unaligned_, product.Choose(element, product.workspace()));
  return product;
}

Result<Descriptor<cublasLtMatrixLayout_t>> CublasGemm::Describe(const MatrixStack& stack) const {
  const Api& api = gpu_->api();
  const auto contiguous =
      static_cast<std::uint64_t>(stack.column_major ? stack.rows : stack.columns);
  const auto strided = static_cast<std::uint64_t>(stack.column_major ? stack.columns : stack.rows);
  GR_ASSIGN(auto layout, MakeDescriptor<cublasLtMatrixLayout_t>(
                             *gpu_, "cublasLtMatrixLayoutCreate", api.cublasLtMatrixLayoutCreate,
                             api.cublasLtMatrixLayoutDestroy, CublasType(problem_.dtype),
                             contiguous, strided, stack.pitch));
  if (problem_.batch > 1) {
    GR_TRY(Set(*gpu_, layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
               static_cast<std::int32_t>(problem_.batch)));
    GR_TRY(
        Set(*gpu_, layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stack.batch_stride));
  }
  return layout;
}

Result<Descriptor<cublasLtMatmulDesc_t>> CublasGemm::DescribeOperation(std::uintptr_t bias) const {
  const Api& api = gpu_->api();
  const cublasComputeType_t compute = problem_.dtype == DType::kFloat32 && gpu_->tf32().products
                                          ? CUBLAS_COMPUTE_32F_FAST_TF32
                                          : CUBLAS_COMPUTE_32F;
  GR_ASSIGN(auto operation, MakeDescriptor<cublasLtMatmulDesc_t>(
                                *gpu_, "cublasLtMatmulDescCreate", api.cublasLtMatmulDescCreate,
                                api.cublasLtMatmulDescDestroy, compute, CUDA_R_32F));
  const auto transposition = [](const MatrixStack& stack) -> std::int32_t {
    return stack.column_major ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  GR_TRY(Set(*gpu_, operation.get(), CUBLASLT_MATMUL_DESC_TRANSA, transposition(problem_.b)));
  GR_TRY(Set(*gpu_, operation.get(), CUBLASLT_MATMUL_DESC_TRANSB, transposition(problem_.a)));
  GR_TRY(Set(*gpu_, operation.get(), CUBLASLT_MATMUL_DESC_EPILOGUE,
             static_cast<std::uint32_t>(problem_.epilogue)));
  if ((problem_.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
    GR_TRY(Set(*gpu_, operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias));
  }
  return operation;
}

Result<cublasLtMatmulHeuristicResult_t> CublasGemm::Choose(std::uint32_t alignment,
                                                           Bytes workspace) const {
  const Api& api = gpu_->api();
  // The heuristic reads only the alignment of the bias's address.
  GR_ASSIGN(const auto operation, DescribeOperation(/*bias=*/alignment));
  GR_ASSIGN(const auto preference,
            MakeDescriptor<cublasLtMatmulPreference_t>(*gpu_, "cublasLtMatmulPreferenceCreate",
                                                       api.cublasLtMatmulPreferenceCreate,
                                                       api.cublasLtMatmulPreferenceDestroy));
  GR_TRY(Set(*gpu_, preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace.count()));
  // The other schemes round the partial sums of a split matmul to the output's type.
  GR_TRY(Set(*gpu_, preference.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  for (const auto& [key, stack] :
       {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &problem_.b),
        std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &problem_.a),
        std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &problem_.output),
        std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &problem_.output)}) {
    GR_TRY(
        Set(*gpu_, preference.get(), key, AlignmentThroughout(*stack, problem_.dtype, alignment)));
  }

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t result = api.cublasLtMatmulAlgoGetHeuristic(
      gpu_->cublas(), operation.get(), b_.get(), a_.get(), output_.get(), output_.get(),
      preference.get(), 1, &best, &found);
  if (!Declines(result)) GR_TRY(gpu_->Check(result, "cublasLtMatmulAlgoGetHeuristic"));
  if (result != CUBLAS_STATUS_SUCCESS || found == 0 || best.state != CUBLAS_STATUS_SUCCESS) {
    return Unsupported("cuBLASLt has no algorithm for {} products of {} by {} by {} in {}",
                       problem_.batch, problem_.a.rows, problem_.a.columns, problem_.b.columns,
                       NameOf(problem_.dtype));
  }
  return best;
}

Status CublasGemm::Launch(CUstream stream, const Addresses& addresses) const {
  const auto& [a, b, bias, residual, output, workspace] = addresses;
  const bool aligned = std::ranges::all_of(
      std::initializer_list<const void*>{a, b, bias, residual, output}, IsVectorAligned);
  const cublasLtMatmulHeuristicResult_t& choice = aligned ? aligned_ : unaligned_;
  // The operation holds the bias's address, so launches that overlap cannot share one.
  GR_ASSIGN(const auto operation, DescribeOperation(reinterpret_cast<std::uintptr_t>(bias)));
  const float alpha = 1;
  const float beta = residual != nullptr ? 1 : 0;
  const cublasStatus_t result = gpu_->api().cublasLtMatmul(
      gpu_->cublas(), operation.get(), &alpha, b, b_.get(), a, a_.get(), &beta,
      residual != nullptr ? residual : output, output_.get(), output, output_.get(), &choice.algo,
      workspace, choice.workspaceSize, stream);
  return Declines(result) ? Unsupported("cuBLASLt declines the product")
                          : gpu_->Check(result, "cublasLtMatmul");
}

}  // namespace greenroom::cuda
