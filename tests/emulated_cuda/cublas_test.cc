// The stand-in for cuBLASLt, against its definition written out.
#include <array>
#include <cmath>

#include "tests/emulated_cuda/float_formats.h"
#include "tests/emulated_cuda/test_rig.h"

namespace greenroom::cuda {
namespace {

using Floats = std::vector<float>;

constexpr std::size_t kWorkspaceBytes = 4096;
constexpr float kBetweenTf32s = 1 + 0x1p-12F;

// Small whole numbers, whose sums are exact in every format and order.
Floats Seeded(std::size_t count, std::uint32_t seed) {
  Floats values(count);
  for (float& value : values) {
    seed = seed * 747796405 + 2891336453;
    value = static_cast<float>((seed >> 20) % 7) - 3;
  }
  return values;
}

// D (3 x 2) = 2 op(A) op(B) + beta C with an inner size of 4, in two batches, with padded layouts.
struct Matmul {
  static constexpr int kLeading = 5;
  static constexpr std::int64_t kBatchStride = 32;

  cublasLtMatrixLayout_t Layout(int rows, int columns, bool transposed) const {
    cublasLtMatrixLayout_t layout = nullptr;
    const int batches = 2;
    Must(api.cublasLtMatrixLayoutCreate(&layout, type, transposed ? columns : rows,
                                        transposed ? rows : columns, leading));
    const auto set = api.cublasLtMatrixLayoutSetAttribute;
    Must(set(layout, CUBLASLT_MATRIX_LAYOUT_ORDER, &order, 4));
    Must(set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, 4));
    Must(set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &kBatchStride, 8));
    return layout;
  }

  int At(int batch, int row, int column, bool transposed = false) const {
    if (transposed != (order == CUBLASLT_ORDER_ROW)) std::swap(row, column);
    return batch * kBatchStride + column * kLeading + row;
  }

  float* Upload(Floats values) const {
    if (type == CUDA_R_32F) return rig.Upload(values);
    const auto narrow = type == CUDA_R_16F ? FloatToFloat16Bits : FloatToBFloat16Bits;
    for (std::size_t i = 0; i < values.size() / 2; ++i) {
      values[i] =
          std::bit_cast<float>(std::array{narrow(values[2 * i]), narrow(values[2 * i + 1])});
    }
    return rig.Upload(values);
  }

  float Result(int index) const {
    const Floats words = rig.Download(d, 64);
    if (type == CUDA_R_32F) return words[index];
    const auto bits = std::bit_cast<std::array<std::uint16_t, 2>>(words[index / 2])[index % 2];
    return type == CUDA_R_16F ? Float16BitsToFloat(bits) : BFloat16BitsToFloat(bits);
  }

  cublasStatus_t Run() {
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t description = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    const float* shifts = Upload(bias);
    Must(api.cublasLtCreate(&handle));
    Must(api.cublasLtMatmulDescCreate(&description, compute, CUDA_R_32F));
    const auto set = api.cublasLtMatmulDescSetAttribute;
    Must(set(description, CUBLASLT_MATMUL_DESC_TRANSA, &transpose_a, 4));
    Must(set(description, CUBLASLT_MATMUL_DESC_TRANSB, &transpose_b, 4));
    Must(set(description, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, 4));
    Must(set(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<void*>(&shifts), 8));
    Must(api.cublasLtMatmulPreferenceCreate(&preference));
    Must(api.cublasLtMatmulPreferenceSetAttribute(
        preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspaceBytes, 8));
    cublasLtMatrixLayout_t left = Layout(3, 4, transpose_a != 0);
    cublasLtMatrixLayout_t right = Layout(4, 2, transpose_b != 0);
    cublasLtMatrixLayout_t out = Layout(3, 2, false);
    cublasLtMatmulHeuristicResult_t found{};
    int count = 0;
    const cublasStatus_t status = api.cublasLtMatmulAlgoGetHeuristic(
        handle, description, left, right, out, out, preference, 1, &found, &count);
    if (status != CUBLAS_STATUS_SUCCESS) return status;
    const float alpha = 2;
    const float* first = Upload(a);
    const float* second = Upload(b);
    const float* third = Upload(c);
    return api.cublasLtMatmul(handle, description, &alpha, first, left, second, right, &beta, third,
                              out, d, out, &found.algo, workspace, workspace_size, stream);
  }

  float Expected(int batch, int row, int column) const {
    float x = beta == 0 ? 0 : beta * c[At(batch, row, column)];
    for (int i = 0; i < 4; ++i) {
      x += 2 * a[At(batch, row, i, transpose_a != 0)] * b[At(batch, i, column, transpose_b != 0)];
    }
    if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) x += bias[row];
    if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) x = std::max(x, 0.0F);
    if ((epilogue & CUBLASLT_EPILOGUE_GELU) != 0) x *= (1 + std::erf(x / std::sqrt(2.0F))) / 2;
    return x;
  }

  void Check(float tolerance = 0) {
    Must(Run());
    for (int i = 0; i < 12; ++i) {
      CHECK(std::abs(Result(At(i / 6, i % 3, i % 2)) - Expected(i / 6, i % 3, i % 2)) <= tolerance);
    }
    CHECK(std::isnan(Result(kLeading - 1)));  // The padding is untouched.
  }

  TestRig& rig;
  const Api& api = rig.api;
  cudaDataType type = CUDA_R_32F;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  int order = CUBLASLT_ORDER_COL;
  int transpose_a = CUBLAS_OP_N;
  int transpose_b = CUBLAS_OP_N;
  int leading = kLeading;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  float beta = 3;
  Floats a = Seeded(64, 1), b = Seeded(64, 2), c = Seeded(64, 3), bias = Seeded(4, 4);
  float* d = rig.Allocate(64);
  float* workspace = rig.Allocate(kWorkspaceBytes);
  std::size_t workspace_size = kWorkspaceBytes;
  CUstream stream = rig.first;
};

TEST_CASE("a product follows its types, orders, transpositions and epilogues") {
  TestRig rig;
  for (const cudaDataType type : {CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF}) {
    for (int i = 0; i < 8; ++i) {
      Matmul{
          .rig = rig, .type = type, .order = i / 4, .transpose_a = i / 2 % 2, .transpose_b = i % 2}
          .Check();
    }
    Matmul{.rig = rig, .type = type, .epilogue = CUBLASLT_EPILOGUE_RELU_BIAS}.Check();
  }
  Matmul{.rig = rig, .epilogue = CUBLASLT_EPILOGUE_GELU_BIAS}.Check(1e-3F);
  Matmul{.rig = rig, .beta = 0, .c = Floats(64, NAN)}.Check();
}

TEST_CASE("a product rounds to TF32 only on request") {
  TestRig rig;
  Matmul product{.rig = rig, .beta = 0, .a = Floats(64, kBetweenTf32s), .b = Floats(64, 1)};
  product.Check();
  product.compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  Must(product.Run());
  CHECK(product.Result(0) == 8);
}

TEST_CASE("a product that breaks a rule is refused") {
  TestRig rig;
  CHECK(Matmul{.rig = rig, .leading = 3}.Run() == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(rig.Reported("leading dimension"));
  CHECK(Matmul{.rig = rig, .d = rig.Allocate(68) + 4}.Run() == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(rig.Reported("less aligned"));
  CHECK(Matmul{.rig = rig, .workspace_size = 0}.Run() == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(rig.Reported("workspace"));
  CHECK(Matmul{.rig = rig, .order = CUBLASLT_ORDER_ROW, .epilogue = CUBLASLT_EPILOGUE_BIAS}.Run() ==
        CUBLAS_STATUS_NOT_SUPPORTED);
  rig.cuda.FailLaunch(1);
  CHECK(Matmul{rig}.Run() == CUBLAS_STATUS_EXECUTION_FAILED);
}

TEST_CASE("two streams may not share a workspace") {
  TestRig rig;
  Matmul one{.rig = rig, .stream = rig.second};
  Matmul other{.rig = rig, .workspace = one.workspace};
  Must(one.Run());
  Must(other.Run());
  rig.cuda.WaitUntilIdle();
  CHECK(rig.Reported("race"));
}

}  // namespace
}  // namespace greenroom::cuda
