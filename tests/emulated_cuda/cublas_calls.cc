// A stand-in for cuBLASLt: D = epilogue(alpha op(A) op(B) + beta C), accumulated in float32.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "tests/emulated_cuda/call.h"
#include "tests/emulated_cuda/capture.h"
#include "tests/emulated_cuda/dense_math.h"
#include "tests/emulated_cuda/device_access.h"

namespace greenroom::cuda::emulated {
namespace {

constexpr cublasStatus_t kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr cublasStatus_t kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr std::uint64_t kWantedWorkspace = 1024;
constexpr std::uint64_t kLargestSize = 0x7fffffff;

struct Library : Object {
  int device = 0;
};

// The members of these three have the sizes that cublasLt.h gives for the attributes.
struct Description : Object {
  std::int32_t compute = 0;
  std::int32_t scale = 0;
  std::int32_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
  std::int32_t transpose_a = CUBLAS_OP_N;
  std::int32_t transpose_b = CUBLAS_OP_N;
  std::int32_t transpose_c = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  Address bias = 0;
  std::int64_t bias_stride = 0;
  std::int32_t bias_type = -1;
};

struct Layout : Object {
  std::uint32_t type = 0;
  std::int32_t order = CUBLASLT_ORDER_COL;
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  std::int64_t leading = 0;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;
};

struct Preference : Object {
  std::uint64_t workspace = 0;
  std::array<std::uint32_t, 4> alignments = {256, 256, 256, 256};  // Of A, B, C and D.
  std::uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
};

// The contents of a cublasLtMatmulAlgo_t. It relies on every promise that its heuristic was given.
struct Algorithm {
  static constexpr std::uint64_t kMark = 0x6772'6565'6e72'6f6f;

  std::uint64_t mark;
  std::uint64_t workspace;
  std::array<std::uint32_t, 4> alignments;
  std::uint32_t bias_alignment;
  std::uint32_t type;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

// Each tensor has the axes (batch, column, row), after any transposition.
struct Product {
  void operator()() const;

  DeviceTensor a, b, c, d, bias;
  float alpha = 1;
  float beta = 0;
  bool tf32 = false;
  bool in_place = false;
  std::uint32_t epilogue = 0;
  Workspace workspace;
};

float Activate(std::uint32_t epilogue, float x) {
  if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) return x > 0 ? x : 0;  // It loses a NaN.
  if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return x;
  return 0.5F * x * (1 + std::tanh(0.7978845608F * (x + 0.044715F * x * x * x)));
}

void Product::operator()() const {
  const std::int64_t m = d.sizes[2];
  const std::int64_t n = d.sizes[1];
  const std::int64_t k = a.sizes[1];
  const std::vector<float> left = a.Read(tf32);
  const std::vector<float> right = b.Read(tf32);
  std::vector<float> shifts;
  std::vector<float> addends;
  if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) shifts = bias.Read();
  if (beta != 0 && !in_place) addends = c.Read();
  ProtectInputs();
  workspace.Fill();
  if (beta != 0 && in_place) addends = c.Read();

  std::vector<float> result(d.sizes[0] * n * m);
  for (std::int64_t batch = 0; batch < d.sizes[0]; ++batch) {
    AddProduct(right.data() + batch * n * k, left.data() + batch * k * m,
               result.data() + batch * n * m, n, m, k);
  }
  for (std::size_t i = 0; i < result.size(); ++i) {
    float value = alpha * result[i];
    if (!addends.empty()) value += beta * addends[i];
    if (!shifts.empty()) value += shifts[i];
    result[i] = Activate(epilogue, value);
  }
  d.Write(result);
}

Number NumberOf(std::uint32_t type) {
  if (type == CUDA_R_16F) return Number::kFloat16;
  if (type == CUDA_R_16BF) return Number::kBFloat16;
  Require(type == CUDA_R_32F, kUnsupported, "only float32, float16 and bfloat16 are emulated");
  return Number::kFloat32;
}

DeviceTensor TensorOf(const Layout& layout, std::int32_t operation, bool may_broadcast = false) {
  Require(layout.order == CUBLASLT_ORDER_COL || layout.order == CUBLASLT_ORDER_ROW, kUnsupported,
          "tiled orders are for integers");
  Require(operation >= CUBLAS_OP_N && operation <= CUBLAS_OP_C, kInvalid, "unknown transposition");
  Require(layout.rows <= kLargestSize && layout.columns <= kLargestSize &&
              layout.leading <= static_cast<std::int64_t>(kLargestSize),
          kUnsupported, "a size does not fit in 32 bits");
  Require(layout.batches > 0, kInvalid, "the batch count is not positive");
  const bool by_column = layout.order == CUBLASLT_ORDER_COL;
  const auto rows = static_cast<std::int64_t>(layout.rows);
  const auto columns = static_cast<std::int64_t>(layout.columns);
  Require(layout.leading >= (by_column ? rows : columns) || (may_broadcast && layout.leading == 0),
          kInvalid, "a leading dimension is too small");
  DeviceTensor tensor{.type = NumberOf(layout.type),
                      .sizes = {layout.batches, columns, rows},
                      .strides = {layout.batch_stride, by_column ? layout.leading : 1,
                                  by_column ? 1 : layout.leading}};
  if (operation != CUBLAS_OP_N) {
    std::swap(tensor.sizes[1], tensor.sizes[2]);
    std::swap(tensor.strides[1], tensor.strides[2]);
  }
  return tensor;
}

void CheckTypes(const Description& description, const Product& product) {
  const Number input = product.a.type;
  Require(product.b.type == input && product.c.type == product.d.type &&
              (product.d.type == input || product.d.type == Number::kFloat32),
          kUnsupported, "this combination of types is not supported");
  Require(description.compute == CUBLAS_COMPUTE_32F ||
              description.compute == CUBLAS_COMPUTE_32F_PEDANTIC ||
              (product.tf32 && input == Number::kFloat32),
          kUnsupported, "the compute type must be 32F, or FAST_TF32 with float32 matrices");
  Require(description.scale == CUDA_R_32F, kUnsupported, "the scale type must be CUDA_R_32F");
  Require(description.pointer_mode == CUBLASLT_POINTER_MODE_HOST, kUnsupported,
          "only the host pointer mode is emulated");
}

void CheckEpilogue(const Description& description, const Layout& d) {
  const std::uint32_t activation = description.epilogue & ~CUBLASLT_EPILOGUE_BIAS;
  if (description.epilogue == CUBLASLT_EPILOGUE_DEFAULT) return;
  Require(description.epilogue == CUBLASLT_EPILOGUE_BIAS || activation == CUBLASLT_EPILOGUE_RELU ||
              activation == CUBLASLT_EPILOGUE_GELU,
          kUnsupported, "only the bias, ReLU and GELU epilogues are emulated");
  Require(d.order == CUBLASLT_ORDER_COL, kUnsupported, "an epilogue needs a column-major D");
  Require(description.bias_type == -1 || description.bias_type == static_cast<int>(d.type),
          kUnsupported, "the bias must have the type of D");
}

// All but the addresses and the scales.
Product Describe(const Call& call, const Description& description,
                 const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  const auto c = call.Find<Layout>(layouts[2], kInvalid);
  const auto d = call.Find<Layout>(layouts[3], kInvalid);
  Product product{.a = TensorOf(*call.Find<Layout>(layouts[0], kInvalid), description.transpose_a),
                  .b = TensorOf(*call.Find<Layout>(layouts[1], kInvalid), description.transpose_b),
                  .c = TensorOf(*c, CUBLAS_OP_N, true),
                  .d = TensorOf(*d, CUBLAS_OP_N),
                  .tf32 = description.compute == CUBLAS_COMPUTE_32F_FAST_TF32,
                  .epilogue = description.epilogue};
  const std::vector<std::int64_t>& sizes = product.d.sizes;
  Require(product.a.sizes[2] == sizes[2] && product.b.sizes[1] == sizes[1] &&
              product.a.sizes[1] == product.b.sizes[2] && product.c.sizes == sizes,
          kInvalid, "the shapes of the matrices do not agree");
  Require(product.a.sizes[0] == sizes[0] && product.b.sizes[0] == sizes[0], kInvalid,
          "the batch counts do not agree");
  Require(d->batches == 1 || d->batch_stride != 0, kInvalid, "the batches of D overlap");
  Require(description.transpose_c == CUBLAS_OP_N && c->order == d->order, kUnsupported,
          "C must have the order of D, and no transposition");
  CheckTypes(description, product);
  CheckEpilogue(description, *d);
  product.bias = {description.bias, product.d.type, sizes, {description.bias_stride, 0, 1}};
  return product;
}

int DeviceOf(const Call& call, cublasLtHandle_t handle) {
  const int device = call.Find<Library>(handle, CUBLAS_STATUS_NOT_INITIALIZED)->device;
  Require(device == call.Device(), kInvalid, "the handle was made in another context");
  return device;
}

void GetHeuristic(Call& call, cublasLtHandle_t handle, cublasLtMatmulDesc_t description_handle,
                  cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                  cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t preference_handle,
                  int wanted, cublasLtMatmulHeuristicResult_t* results, int* count) {
  DeviceOf(call, handle);
  Out(count, kInvalid) = 0;
  Require(wanted > 0 && results != nullptr, kInvalid, "there is no room for a result");
  const auto description = call.Find<Description>(description_handle, kInvalid);
  const auto preference = call.Find<Preference>(preference_handle, kInvalid);
  Product product;
  try {
    product = Describe(call, *description, {a, b, c, d});
  } catch (const Refusal& refusal) {
    if (refusal.code == kUnsupported) Refuse(kUnsupported);  // To ask is no mistake.
    throw;
  }
  if (std::ranges::min(preference->alignments) < SizeOf(product.a.type)) Refuse(kUnsupported);
  const Algorithm algorithm{.mark = Algorithm::kMark,
                            .workspace = std::min(preference->workspace, kWantedWorkspace),
                            .alignments = preference->alignments,
                            .bias_alignment = 1U << std::countr_zero(description->bias | 16),
                            .type = static_cast<std::uint32_t>(product.a.type)};
  results[0] = {.workspaceSize = algorithm.workspace, .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
  *count = 1;
}

// Returns the workspace that the algorithm uses.
std::size_t CheckAlgorithm(const cublasLtMatmulAlgo_t& opaque, const Product& product) {
  Algorithm algorithm{};
  std::memcpy(&algorithm, &opaque, sizeof(algorithm));
  Require(algorithm.mark == Algorithm::kMark, kInvalid, "no heuristic gave this algorithm");
  Require(algorithm.type == static_cast<std::uint32_t>(product.a.type), kUnsupported,
          "the algorithm is for another type");
  const std::array operands = {&product.a, &product.b, &product.c, &product.d};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    Require(operands[i]->address % algorithm.alignments[i] == 0, kUnsupported,
            "a matrix is less aligned than the preference promised");
  }
  Require(product.bias.address % algorithm.bias_alignment == 0, kUnsupported,
          "the bias is less aligned than the one that the heuristic saw");
  return algorithm.workspace;
}

void Multiply(Call& call, cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
              const cublasLtMatmulAlgo_t* algorithm, void* workspace, std::size_t workspace_size,
              cudaStream_t stream) {
  DeviceOf(call, handle);
  Product product = Describe(call, *call.Find<Description>(description, kInvalid),
                             {a_layout, b_layout, c_layout, d_layout});
  for (const void* scale : {alpha, beta}) {
    const auto mapping = call.machine.memory.Find(std::bit_cast<Address>(scale));
    Require(scale != nullptr && (mapping == nullptr || mapping->kind == Mapping::Kind::kPinned),
            kInvalid, "alpha and beta must be on the host");
  }
  product.alpha = *static_cast<const float*>(alpha);
  product.beta = *static_cast<const float*>(beta);
  product.a.address = std::bit_cast<Address>(a);
  product.b.address = std::bit_cast<Address>(b);
  product.c.address = std::bit_cast<Address>(c);
  product.d.address = std::bit_cast<Address>(d);
  product.in_place = c == d;
  Require(a != nullptr && b != nullptr && d != nullptr && (c != nullptr || product.beta == 0),
          kInvalid, "a matrix is null");
  Require(!product.in_place || product.beta == 0 || product.c.strides == product.d.strides,
          kInvalid, "C and D share an address but not a layout");
  Require((product.epilogue & CUBLASLT_EPILOGUE_BIAS) == 0 || product.bias.address != 0, kInvalid,
          "the bias is null");

  product.workspace = {std::bit_cast<Address>(workspace),
                       algorithm != nullptr ? CheckAlgorithm(*algorithm, product)
                                            : std::min(workspace_size, kWantedWorkspace)};
  Require(workspace_size >= product.workspace.size && (workspace != nullptr || workspace_size == 0),
          kInvalid, "the workspace is smaller than the algorithm needs");
  Require(workspace_size == 0 || product.workspace.address % 256 == 0, kInvalid,
          "the workspace must be aligned to 256 bytes");
  call.Launch(call.OwnStream(stream), "cublasLtMatmul", std::move(product));
}

struct Attribute {
  template <class T>
  void Into(T& member) const {
    Require(data != nullptr && size == sizeof(T), kInvalid, "the attribute has another size");
    std::memcpy(&member, data, size);
  }

  const void* data;
  std::size_t size;
};

void SetDescription(Call& call, cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t which,
                    const void* data, std::size_t size) {
  Description& target = *call.Find<Description>(handle, kInvalid);
  const Attribute value{data, size};
  // clang-format off
  switch (which) {
    case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE: return value.Into(target.compute);
    case CUBLASLT_MATMUL_DESC_SCALE_TYPE: return value.Into(target.scale);
    case CUBLASLT_MATMUL_DESC_POINTER_MODE: return value.Into(target.pointer_mode);
    case CUBLASLT_MATMUL_DESC_TRANSA: return value.Into(target.transpose_a);
    case CUBLASLT_MATMUL_DESC_TRANSB: return value.Into(target.transpose_b);
    case CUBLASLT_MATMUL_DESC_TRANSC: return value.Into(target.transpose_c);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return value.Into(target.epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return value.Into(target.bias);
    case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE: return value.Into(target.bias_stride);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return value.Into(target.bias_type);
    default: Refuse(kUnsupported, "this attribute is not emulated");
  }
  // clang-format on
}

void SetLayout(Call& call, cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t which,
               const void* data, std::size_t size) {
  Layout& target = *call.Find<Layout>(handle, kInvalid);
  const Attribute value{data, size};
  // clang-format off
  switch (which) {
    case CUBLASLT_MATRIX_LAYOUT_TYPE: return value.Into(target.type);
    case CUBLASLT_MATRIX_LAYOUT_ORDER: return value.Into(target.order);
    case CUBLASLT_MATRIX_LAYOUT_ROWS: return value.Into(target.rows);
    case CUBLASLT_MATRIX_LAYOUT_COLS: return value.Into(target.columns);
    case CUBLASLT_MATRIX_LAYOUT_LD: return value.Into(target.leading);
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return value.Into(target.batches);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return value.Into(target.batch_stride);
    default: Refuse(kUnsupported, "this attribute is not emulated");
  }
  // clang-format on
}

void SetPreference(Call& call, cublasLtMatmulPreference_t handle,
                   cublasLtMatmulPreferenceAttributes_t which, const void* data, std::size_t size) {
  Preference& target = *call.Find<Preference>(handle, kInvalid);
  const Attribute value{data, size};
  // clang-format off
  switch (which) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return value.Into(target.workspace);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return value.Into(target.reduction_schemes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return value.Into(target.alignments[0]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return value.Into(target.alignments[1]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return value.Into(target.alignments[2]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return value.Into(target.alignments[3]);
    default: Refuse(kUnsupported, "this attribute is not emulated");
  }
  // clang-format on
}

void CreateLibrary(Call& call, cublasLtHandle_t* result) {
  auto library = std::make_shared<Library>();
  library->device = call.Device();
  RefuseIfUnsafe(call.machine);
  cublasLtHandle_t& handle = Out(result, kInvalid);
  handle = call.Add<cublasLtHandle_t>(std::move(library));
}

void CreateDescription(Call& call, cublasLtMatmulDesc_t* result, cublasComputeType_t compute,
                       cudaDataType_t scale) {
  auto description = std::make_shared<Description>();
  description->compute = compute;
  description->scale = scale;
  cublasLtMatmulDesc_t& handle = Out(result, kInvalid);
  handle = call.Add<cublasLtMatmulDesc_t>(std::move(description));
}

void CreateLayout(Call& call, cublasLtMatrixLayout_t* result, cudaDataType type, std::uint64_t rows,
                  std::uint64_t columns, std::int64_t leading) {
  auto layout = std::make_shared<Layout>();
  layout->type = type;
  layout->rows = rows;
  layout->columns = columns;
  layout->leading = leading;
  cublasLtMatrixLayout_t& handle = Out(result, kInvalid);
  handle = call.Add<cublasLtMatrixLayout_t>(std::move(layout));
}

void CreatePreference(Call& call, cublasLtMatmulPreference_t* result) {
  cublasLtMatmulPreference_t& handle = Out(result, kInvalid);
  handle = call.Add<cublasLtMatmulPreference_t>(std::make_shared<Preference>());
}

template <class T>
void Destroy(Call& call, const void* handle) {
  call.Remove<T>(handle, kInvalid);
}

const char* StatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return "CUBLAS_STATUS_SUCCESS";
  if (status == CUBLAS_STATUS_NOT_INITIALIZED) return "CUBLAS_STATUS_NOT_INITIALIZED";
  if (status == CUBLAS_STATUS_ALLOC_FAILED) return "CUBLAS_STATUS_ALLOC_FAILED";
  if (status == CUBLAS_STATUS_EXECUTION_FAILED) return "CUBLAS_STATUS_EXECUTION_FAILED";
  if (status == kInvalid) return "CUBLAS_STATUS_INVALID_VALUE";
  return status == kUnsupported ? "CUBLAS_STATUS_NOT_SUPPORTED" : "CUBLAS_STATUS_INTERNAL_ERROR";
}

}  // namespace

void BindCublasCalls(Api& api) {
  api.cublasLtGetStatusName = &StatusName;
  GR_BIND(cublasLtCreate, CreateLibrary);
  GR_BIND(cublasLtDestroy, Destroy<Library>);
  GR_BIND(cublasLtMatmulDescCreate, CreateDescription);
  GR_BIND(cublasLtMatmulDescDestroy, Destroy<Description>);
  GR_BIND(cublasLtMatmulDescSetAttribute, SetDescription);
  GR_BIND(cublasLtMatrixLayoutCreate, CreateLayout);
  GR_BIND(cublasLtMatrixLayoutDestroy, Destroy<Layout>);
  GR_BIND(cublasLtMatrixLayoutSetAttribute, SetLayout);
  GR_BIND(cublasLtMatmulPreferenceCreate, CreatePreference);
  GR_BIND(cublasLtMatmulPreferenceDestroy, Destroy<Preference>);
  GR_BIND(cublasLtMatmulPreferenceSetAttribute, SetPreference);
  GR_BIND(cublasLtMatmulAlgoGetHeuristic, GetHeuristic);
  GR_BIND(cublasLtMatmul, Multiply);
}

}  // namespace greenroom::cuda::emulated
