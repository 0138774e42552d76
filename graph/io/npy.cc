#include "graph/io/npy.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/errors.h"

namespace greenroom {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLongestHeader = 1 << 16;

// Such as "f4"; empty for the types that NumPy lacks.
std::string TypeCode(DType dtype) {
  if (dtype == DType::kBFloat16 || dtype == DType::kString || IsStorageType(dtype)) return "";
  return Format("{}{}", NameOf(dtype)[0], SizeOf(dtype));
}

// The text after `key` and its colon in the header's dictionary, or nothing.
std::string_view Field(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = header.find_first_not_of(": \t", colon);
  return start == std::string_view::npos ? std::string_view() : header.substr(start);
}

using Header = NpyFile::Header;

Result<Dims> ParseShape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) {
    return InvalidArgument("its header has no shape");
  }
  Dims dims;
  // Python 2 wrote long integers with an L.
  for (size_t at = 1; (at = text.find_first_not_of(", L", at)) < end;) {
    const auto [rest, error] = std::from_chars(&text[at], &text[end], dims.emplace_back());
    if (error != std::errc()) {
      return InvalidArgument("its shape {} is unreadable or overflows",
                             Quoted(text.substr(0, end + 1)));
    }
    at = static_cast<size_t>(rest - text.data());
  }
  return dims;
}

Result<Header> ParseHeader(std::string_view text) {
  std::string_view code = Field(text, "descr");
  const std::string_view order = Field(text, "fortran_order");
  if (code.empty() || !(order.starts_with("True") || order.starts_with("False"))) {
    return InvalidArgument("its header is damaged");
  }
  code = code.substr(1, code.find(code[0], 1) - 1);
  Header header{.big_endian = code.starts_with('>'), .column_major = order.starts_with("True")};
  GR_ASSIGN(header.type.dims, ParseShape(Field(text, "shape")));
  const std::string_view kind = code.substr(code.find_first_of("<>|=") == 0 ? 1 : 0);
  for (int number = 0; number < static_cast<int>(DType::kBFloat16); ++number) {
    if (const auto dtype = DTypeFromOnnx(number); dtype && TypeCode(*dtype) == kind) {
      header.type.dtype = *dtype;
      GR_TRY(header.type.Check());
      return header;
    }
  }
  return Unsupported("its element type {} is not a float, an integer or bool", Quoted(code));
}

Result<Header> ReadHeader(const InputFile& file) {
  std::array<char, 12> start{};
  const size_t present = std::min<std::uint64_t>(start.size(), file.size());
  GR_TRY(file.Read(0, std::as_writable_bytes(std::span(start).first(present))));
  const std::string_view prefix(start.data(), present);
  if (prefix.starts_with("PK")) return InvalidArgument("it is an archive (.npz), not one array");
  if (!prefix.starts_with(kMagic)) return InvalidArgument("it is not a .npy file");
  if (present < start.size()) return InvalidArgument("it is truncated in its header");
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) return Unsupported("it has .npy version {}", version);

  const size_t header_start = version == 1 ? 10 : 12;
  size_t length = 0;
  for (size_t i = header_start; i-- > 8;)
    length = length << 8 | static_cast<unsigned char>(start[i]);
  if (length > kLongestHeader)
    return InvalidArgument("its header is over {} bytes", kLongestHeader);
  const size_t data_start = header_start + length;
  if (data_start > file.size()) return InvalidArgument("it is truncated in its header");
  std::string text(length, ' ');
  GR_TRY(file.Read(header_start, std::as_writable_bytes(std::span(text))));
  GR_ASSIGN(Header header, ParseHeader(text));

  const std::uint64_t size = header.type.bytes().count();
  if (const std::uint64_t held = file.size() - data_start; held != size) {
    return InvalidArgument("it {}: {} takes {} bytes, and it holds {}",
                           held < size ? "is truncated" : "has more than one array's data",
                           header.type.ToString(), size, held);
  }
  header.data_start = data_start;
  return header;
}

std::int64_t RowsOf(const TensorType& type) { return type.dims.empty() ? 1 : type.dims[0]; }

}  // namespace

Result<NpyFile> NpyFile::Open(const std::string& path) {
  GR_ASSIGN(InputFile file, InputFile::Open(path));
  Result<Header> header = ReadHeader(file);
  GR_TRY(header.status().In(Quoted(path)));
  return NpyFile(std::move(file), *std::move(header));
}

Result<Tensor> NpyFile::ReadRows(std::int64_t first, std::int64_t count) const {
  TensorType part = type();
  if (!part.dims.empty()) part.dims[0] = count;
  GR_ASSIGN(Tensor tensor, Tensor::Allocate(part));
  if (tensor.size() == 0) return tensor;
  const std::span bytes(tensor.data<std::byte>(), part.bytes().count());
  const size_t element = SizeOf(part.dtype);
  // In a column-major file, some of the rows are a short run in each column.
  const std::int64_t rows = RowsOf(type());
  const size_t run = header_.column_major && count < rows ? count * element : bytes.size();
  const size_t row = run / count;
  for (size_t i = 0; i * run < bytes.size(); ++i)
    GR_TRY(file_.Read(header_.data_start + (i * rows + first) * row, bytes.subspan(i * run, run)));
  for (size_t i = 0; header_.big_endian && i < bytes.size(); i += element) {
    std::ranges::reverse(bytes.subspan(i, element));
  }
  Dims order = AllAxes(part.dims.size());
  if (header_.column_major) std::ranges::reverse(order);
  return tensor.View(Layout::DenseInOrder(part.dims, order)).Dense();
}

Result<Tensor> ReadNpy(const std::string& path) {
  GR_ASSIGN(const NpyFile file, NpyFile::Open(path));
  Result<Tensor> tensor = file.ReadRows(0, RowsOf(file.type()));
  return tensor.ok() ? tensor : tensor.status().In(Quoted(path));
}

Result<std::string> EncodeNpy(const Tensor& tensor) {
  const std::string code = TypeCode(tensor.dtype());
  if (code.empty())
    return Unsupported(".npy files cannot hold {}; use .pb", NameOf(tensor.dtype()));
  std::string shape;
  for (const std::int64_t dim : tensor.dims()) shape += Format("{}, ", dim);
  std::string header = Format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                              SizeOf(tensor.dtype()) == 1 ? '|' : '<', code, shape);
  header.append(63 - (10 + header.size()) % 64, ' ') += '\n';  // The data starts aligned.

  GR_ASSIGN(const Tensor dense, tensor.Dense());
  std::string contents(kMagic);
  contents += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  contents += header;
  if (dense.size() > 0) contents.append(dense.data<char>(), dense.type().bytes().count());
  return contents;
}

}  // namespace greenroom
