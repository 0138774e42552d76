#include "examples/graph_runner/plan/buffer_table.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "examples/graph_runner/plan/csv_text.h"
#include "examples/graph_runner/plan/whole_number.h"

namespace greenroom::runner {
namespace {

constexpr size_t kMostBuffers = 2'000'000;
constexpr size_t kLatestHeaderLine = 1000;
constexpr Bytes kLargestAlignment = Bytes::MiB(1024);

enum Column : std::uint8_t { kId, kLower, kUpper, kSize, kAlignment, kOffset, kColumnCount };
constexpr std::string_view kColumnNames[] = {"id", "lower", "upper", "size", "alignment", "offset"};
constexpr Column kRequired[] = {kLower, kUpper, kSize};

// Titles with only their letters and digits, in lower case. "end" is not among them, because some
// tools include that time and others do not.
constexpr std::pair<std::string_view, Column> kTitles[] = {
    {"id", kId},         {"bufferid", kId},        {"lower", kLower}, {"upper", kUpper},
    {"size", kSize},     {"sizebytes", kSize},     {"sizeb", kSize},  {"sizeinbytes", kSize},
    {"offset", kOffset}, {"alignment", kAlignment}};

std::string Simplified(std::string_view title) {
  std::string simple;
  for (const unsigned char letter : title) {
    if (std::isalnum(letter) != 0) simple += static_cast<char>(std::tolower(letter));
  }
  return simple;
}

struct Header {
  CsvRecords records;  // At the header's record.
  std::array<std::optional<size_t>, kColumnCount> places;
  std::optional<Column> repeated;
  std::vector<std::string> missing;

  explicit Header(CsvRecords at) : records(std::move(at)) {
    std::optional<size_t> name;
    for (size_t i = 0; i < records.fields().size(); ++i) {
      const std::string title = Simplified(records.fields()[i]);
      if (title == "name" || title == "buffer") name = i;
      for (const auto& [known, column] : kTitles) {
        if (title == known && std::exchange(places[column], i)) repeated = column;
      }
    }
    if (!places[kId]) places[kId] = name;
    for (const Column column : kRequired) {
      if (!places[column]) missing.push_back(Quoted(kColumnNames[column]));
    }
  }
};

// The first line that names the columns under some delimiter. Titles and comments may precede it.
Result<Header> FindHeader(std::string_view text) {
  if (text.find_first_not_of(" \t\n") == std::string_view::npos)
    return InvalidArgument("it is empty");
  std::string delimiters = ",;\t| ";
  std::optional<Header> closest;
  for (size_t line = 1; line <= kLatestHeaderLine && !text.empty(); ++line) {
    const std::string_view content = text.substr(0, text.find('\n'));
    if (content.starts_with("sep=") && content.size() > 4) delimiters.insert(0, 1, content[4]);
    for (const char delimiter : delimiters) {
      // The line alone first, so that a stray quote in a title does not read the whole file.
      const Result<bool> has_fields = CsvRecords(content, delimiter, line).Next();
      if (!has_fields.ok() || !*has_fields) continue;
      CsvRecords records(text, delimiter, line);
      GR_TRY(records.Next().status());
      Header header(std::move(records));
      if (header.missing.empty()) return header;
      if (header.missing.size() < (closest ? closest->missing.size() : std::size(kRequired)))
        closest = std::move(header);
    }
    text.remove_prefix(std::min(content.size() + 1, text.size()));
  }
  if (!closest) return InvalidArgument("line 1: expected the header id,lower,upper,size");
  return InvalidArgument("line {}: the header has no column {}; it needs id,lower,upper,size",
                         closest->records.line(), Join(closest->missing, " or "));
}

class TableReader {
 public:
  explicit TableReader(Header header) : header_(std::move(header)) {}

  Result<BufferTable> Read() && {
    if (header_.repeated) {
      return InvalidArgument("line {}: two columns are called {}", header_.records.line(),
                             Quoted(kColumnNames[*header_.repeated]));
    }
    std::vector<std::string> titles = header_.records.fields();
    for (size_t column = 0; column < kColumnCount; ++column) {
      if (const auto place = header_.places[column]) titles[*place] = kColumnNames[column];
    }
    AddLine(std::move(titles));
    FindDecimalMark();
    for (CsvRecords records = header_.records;;) {
      GR_ASSIGN(const bool more, records.Next());
      if (!more) break;
      if (records.fields() == header_.records.fields() || IsComment(records.fields()) ||
          IsTotal(records.fields()))
        continue;
      if (const Status added = AddRow(records.fields(), records.line()); !added.ok())
        return added.In(Format("line {}", records.line()));
    }
    for (PlanPicture::Buffer& buffer : table_.buffers) {
      buffer.lower -= static_cast<size_t>(table_.first_time);
      buffer.upper -= static_cast<size_t>(table_.first_time);
    }
    return std::move(table_);
  }

 private:
  std::string_view Cell(const std::vector<std::string>& fields, Column column) const {
    const size_t place = header_.places[column].value_or(fields.size());
    return place < fields.size() ? std::string_view(fields[place]) : std::string_view();
  }

  // An id may start like a comment or a Markdown fence, so the numbers have to be missing too.
  bool IsComment(const std::vector<std::string>& fields) const {
    return (fields[0].starts_with('#') || fields[0].starts_with("```")) &&
           std::ranges::none_of(kRequired, [&](Column column) {
             return ParseWholeNumber(Cell(fields, column), '.').ok();
           });
  }

  // A buffer may be called "sum" too, so the row has to add up the rows above it.
  bool IsTotal(const std::vector<std::string>& row) const {
    const std::string label = Simplified(Cell(row, kId));
    if (label != "total" && label != "sum") return false;
    std::vector<std::string> fields = row;
    const auto adds_up = [&](Column column, std::uint64_t sum) {
      const Result<std::int64_t> number = Number(fields, column);
      return number.ok() && static_cast<std::uint64_t>(*number) == sum;
    };
    return table_.buffers.size() > 1 && adds_up(kSize, sum_of_sizes_.count()) &&
           (Cell(fields, kUpper).empty() || adds_up(kUpper, sum_of_uppers_));
  }

  // From the numbers that leave no doubt, if they agree.
  void FindDecimalMark() {
    std::string seen;
    CsvRecords records = header_.records;
    for (Result<bool> more = records.Next(); more.ok() && *more; more = records.Next()) {
      for (const Column column : kRequired) {
        const std::optional<char> mark = DecimalMarkOf(Cell(records.fields(), column));
        if (mark && seen.find(*mark) == std::string::npos) seen += *mark;
      }
    }
    if (seen.size() == 1) decimal_mark_ = seen[0];
    if (seen.empty() && records.delimiter() == ',') decimal_mark_ = '.';
  }

  // Also rewrites the cell with digits only.
  Result<std::int64_t> Number(std::vector<std::string>& fields, Column column) const {
    const std::string_view text = Cell(fields, column);
    if (text.empty()) return InvalidArgument("{} is missing", kColumnNames[column]);
    Result<std::int64_t> number = ParseWholeNumber(text, decimal_mark_);
    if (!number.ok() && column == kSize && text.ends_with('B') && decimal_mark_ != ',') {
      if (const Result<Bytes> size = Bytes::Parse(text); size.ok()) number = size->count();
    }
    if (!number.ok())
      return InvalidArgument("{} {}", kColumnNames[column], number.status().message());
    if (*number < 0 && column != kLower && column != kUpper)
      return InvalidArgument("{} {} is negative", kColumnNames[column], *number);
    fields[*header_.places[column]] = std::to_string(*number);
    return number;
  }

  Status AddRow(std::vector<std::string> fields, size_t line) {
    if (table_.buffers.size() == kMostBuffers)
      return InvalidArgument("the limit is {} buffers", kMostBuffers);
    if (const size_t columns = header_.records.fields().size(); fields.size() > columns)
      return InvalidArgument("it has {} fields, and the header has {}", fields.size(), columns);
    GR_ASSIGN(const std::int64_t lower, Number(fields, kLower));
    GR_ASSIGN(const std::int64_t upper, Number(fields, kUpper));
    GR_ASSIGN(const std::int64_t size, Number(fields, kSize));
    if (upper < lower) return InvalidArgument("upper {} is below lower {}", upper, lower);
    if (!Cell(fields, kAlignment).empty()) {
      GR_ASSIGN(const std::int64_t alignment, Number(fields, kAlignment));
      GR_TRY(RequireAlignment(Bytes(alignment)));
    }
    std::string id(Cell(fields, kId));
    if (id.empty()) {
      id = Format("line {}", line);
    } else if (const auto [known, first] = id_lines_.try_emplace(id, line); !first) {
      return InvalidArgument("the id {} is a duplicate of line {}", Quoted(id), known->second);
    }
    // A negative time wraps here, and back when the first time is subtracted.
    table_.buffers.push_back({.name = std::move(id),
                              .lower = static_cast<size_t>(lower),
                              .upper = static_cast<size_t>(upper),
                              .size = Bytes(size)});
    sum_of_sizes_ += Bytes(size);
    sum_of_uppers_ += static_cast<std::uint64_t>(upper);
    table_.first_time = std::min(table_.first_time, lower);
    AddLine(std::move(fields));
    return {};
  }

  Status RequireAlignment(Bytes alignment) {
    if (alignment.empty()) return {};
    if (alignment <= kLargestAlignment)
      alignment = Bytes(std::lcm(table_.alignment.count(), alignment.count()));
    table_.alignment = alignment;
    if (alignment <= kLargestAlignment) return {};
    return InvalidArgument("the alignments so far have no common multiple up to {}",
                           kLargestAlignment.ToString());
  }

  void AddLine(std::vector<std::string> fields) {
    fields.resize(header_.records.fields().size());
    if (const auto place = header_.places[kOffset]) fields.erase(fields.begin() + *place);
    table_.lines.push_back(CsvLine(fields));
  }

  const Header header_;
  std::optional<char> decimal_mark_;
  std::unordered_map<std::string, size_t> id_lines_;
  Bytes sum_of_sizes_;
  std::uint64_t sum_of_uppers_ = 0;
  BufferTable table_;
};

}  // namespace

Result<BufferTable> ReadBufferTable(const std::string& path) {
  GR_ASSIGN(const std::string text, ReadCsvText(path));
  Result<Header> header = FindHeader(text);
  Result<BufferTable> table =
      header.ok() ? TableReader(*std::move(header)).Read() : header.status();
  GR_TRY(table.status().In(Quoted(path)));
  return table;
}

std::vector<std::string> LinesOf(const std::vector<PlanPicture::Buffer>& buffers) {
  std::vector<std::string> lines = {"id,lower,upper,size"};
  std::unordered_set<std::string> ids;
  for (const PlanPicture::Buffer& buffer : buffers) {
    std::string id = Printable(buffer.name);
    while (!ids.insert(id).second) id += Format("#{}", lines.size() - 1);
    lines.push_back(
        Format("{},{},{},{}", CsvLine({&id, 1}), buffer.lower, buffer.upper, buffer.size.count()));
  }
  return lines;
}

std::string WithOffsets(const std::vector<std::string>& lines,
                        const std::vector<PlanPicture::Buffer>& buffers) {
  std::string contents = lines[0] + ",offset\n";
  for (size_t i = 0; i < buffers.size(); ++i)
    contents += Format("{},{}\n", lines[i + 1], buffers[i].offset.count());
  return contents;
}

}  // namespace greenroom::runner
