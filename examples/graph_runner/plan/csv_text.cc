#include "examples/graph_runner/plan/csv_text.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/errors.h"
#include "base/file.h"

namespace greenroom::runner {
namespace {

constexpr Bytes kLargestFile = Bytes::MiB(256);
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
// The last two are a no-break space and the mark that joined files have in their middle.
constexpr std::string_view kBlanks[] = {" ", "\t", "\xc2\xa0", kByteOrderMark};

void AppendUtf8(unsigned code, std::string& text) {
  constexpr unsigned kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(kLeads[more] | code >> 6 * more);
  while (more-- > 0) text += static_cast<char>(0x80 | (code >> 6 * more & 0x3f));
}

Result<std::string> FromUtf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) return InvalidArgument("it is UTF-16 that ends inside a character");
  const auto unit = [&](size_t at) {
    if (at == bytes.size()) return 0U;
    const unsigned first = static_cast<unsigned char>(bytes[at]);
    const unsigned second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    unsigned code = unit(at);
    if ((code & 0xfc00) == 0xd800 && (unit(at + 2) & 0xfc00) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    AppendUtf8(code, text);
  }
  return text;
}

Result<std::string> Decode(std::string bytes) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xd0\xcf\x11\xe0"))
    return InvalidArgument("it is a workbook or an archive; save the sheet as CSV");
  if (bytes.starts_with("\x1f\x8b")) return InvalidArgument("it is compressed; run gunzip on it");
  // Without a mark, UTF-16 shows in the zero half of its first character.
  const size_t zero = bytes.find('\0');
  const bool big_endian = bytes.starts_with("\xfe\xff") || zero == 0;
  if (big_endian || bytes.starts_with("\xff\xfe") || zero == 1) {
    GR_ASSIGN(bytes, FromUtf16(bytes, big_endian));
  }
  if (bytes.find('\0') != std::string::npos)
    return InvalidArgument("it is not text in UTF-8 or UTF-16");

  std::string_view rest = bytes;
  if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  if (rest.ends_with('\x1a')) rest.remove_suffix(1);  // DOS's end of file.
  std::string text;
  text.reserve(rest.size());
  for (size_t i = 0; i < rest.size(); ++i) {
    text += rest[i] == '\r' ? '\n' : rest[i];
    // Python's csv module, in a file opened as text on Windows, ends lines with both \r.
    if (rest.substr(i).starts_with("\r\r\n")) ++i;
    if (rest.substr(i).starts_with("\r\n")) ++i;
  }
  return text;
}

std::string_view TrimEnd(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

}  // namespace

Result<std::string> ReadCsvText(const std::string& path) {
  GR_ASSIGN(const InputFile file, InputFile::Open(path));
  if (Bytes(file.size()) > kLargestFile) {
    return InvalidArgument("{} is over the limit of {} for a CSV file", Quoted(path),
                           kLargestFile.ToString());
  }
  std::string bytes(file.size(), '\0');
  GR_TRY(file.Read(0, std::as_writable_bytes(std::span(bytes))));
  Result<std::string> text = Decode(std::move(bytes));
  GR_TRY(text.status().In(Quoted(path)));
  return text;
}

Result<bool> CsvRecords::Next() {
  fields_.clear();
  while (fields_.empty() && !rest_.empty()) {
    if (const Status read = ReadRecord(); !read.ok()) return read.In(Format("line {}", line_));
  }
  return !fields_.empty();
}

Status CsvRecords::ReadRecord() {
  line_ = next_line_++;
  for (size_t column = 0;; ++column) {
    SkipBlanks();
    const bool comment = !fields_.empty() && fields_[0].starts_with('#');
    std::string field;
    if (rest_.starts_with('"') && !comment) {
      GR_ASSIGN(field, ReadQuoted());
    } else {
      const size_t length =
          std::ranges::find_if(rest_, [&](char letter) { return EndsField(letter); }) -
          rest_.begin();
      field = TrimEnd(rest_.substr(0, length));
      rest_.remove_prefix(length);
    }
    if (!field.empty()) {
      if (column >= kMostFields)
        return InvalidArgument("it has more than the limit of {} columns", kMostFields);
      fields_.resize(column);
      fields_.push_back(std::move(field));
    }
    if (rest_.empty()) return {};
    const char end = rest_[0];
    rest_.remove_prefix(1);
    if (end == '\n') return {};
  }
}

Result<std::string> CsvRecords::ReadQuoted() {
  std::string field;
  while (true) {
    const size_t close = rest_.find('"', 1);
    if (close == std::string_view::npos) return InvalidArgument("a quote is never closed");
    field += rest_.substr(1, close - 1);
    rest_.remove_prefix(close + 1);
    if (!rest_.starts_with('"')) break;
    field += '"';
  }
  next_line_ += std::ranges::count(field, '\n');
  if (delimiter_ != ' ') SkipBlanks();
  if (!rest_.empty() && !EndsField(rest_[0])) {
    return InvalidArgument(
        "text follows the closing quote of {}; write a quote inside a field twice", Quoted(field));
  }
  return field;
}

void CsvRecords::SkipBlanks() {
  for (size_t before = 0; before != rest_.size();) {
    before = rest_.size();
    for (const std::string_view blank : kBlanks) {
      if (rest_.starts_with(blank) && !(blank == "\t" && delimiter_ == '\t'))
        rest_.remove_prefix(blank.size());
    }
  }
}

bool CsvRecords::EndsField(char letter) const {
  return letter == '\n' || letter == delimiter_ || (delimiter_ == ' ' && letter == '\t');
}

std::string CsvLine(std::span<const std::string> fields) {
  std::string line;
  for (const std::string& field : fields) {
    if (&field != fields.data()) line += ',';
    const bool quoted = field.find_first_of(",\"\n") != std::string::npos ||
                        field.starts_with(' ') || field.ends_with(' ');
    if (quoted) line += '"';
    for (const char letter : field) line.append(letter == '"' ? 2 : 1, letter);
    if (quoted) line += '"';
  }
  return line;
}

}  // namespace greenroom::runner
