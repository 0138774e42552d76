// The text layer of CSV: encodings, line ends, delimiters and quotes.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace greenroom::runner {

// The file's text with "\n" for line ends and no byte order mark. UTF-16 becomes UTF-8; the bytes
// of any other encoding stay as they are.
Result<std::string> ReadCsvText(const std::string& path);

// Splits text into records. The text must outlive it; a copy goes on from the same place.
class CsvRecords {
 public:
  static constexpr size_t kMostFields = 256;

  // `line` is the number of the text's first line. A space as `delimiter` means any run of blanks.
  CsvRecords(std::string_view text, char delimiter, size_t line)
      : rest_(text), delimiter_(delimiter), next_line_(line) {}

  // Moves to the next record that has something in it, and says whether there was one.
  Result<bool> Next();

  // Without the blanks around them, and without the empty ones at the end.
  const std::vector<std::string>& fields() const { return fields_; }
  size_t line() const { return line_; }  // Where the record starts.
  char delimiter() const { return delimiter_; }

 private:
  Status ReadRecord();
  Result<std::string> ReadQuoted();
  void SkipBlanks();
  bool EndsField(char letter) const;

  std::string_view rest_;
  char delimiter_;
  size_t next_line_;
  size_t line_ = 0;
  std::vector<std::string> fields_;
};

// `fields` between commas, quoted where they need it, with no line end.
std::string CsvLine(std::span<const std::string> fields);

}  // namespace greenroom::runner
