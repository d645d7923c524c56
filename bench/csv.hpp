// Tables of comma-separated values, as spreadsheets save them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace bench {

/// Its functions throw an error that names the file, the line and the column.
class csv_row {
public:
  csv_row(std::string place, std::map<std::string, std::string> cells)
      : place_(std::move(place)), cells_(std::move(cells)) {}

  /// Empty if there is no such column.
  [[nodiscard]] std::string text(const std::string& column) const;
  /// The same in lower case, for a column that must not be empty.
  [[nodiscard]] std::string keyword(const std::string& column) const;
  /// `digits` is the cell's text, or a part of it. It may end in ".0", as a spreadsheet's numbers do.
  [[nodiscard]] std::int64_t whole_number(const std::string& column, const std::string& digits) const;
  [[noreturn]] void refuse(const std::string& column, const std::string& cause) const;

private:
  std::string place_;
  std::map<std::string, std::string> cells_;
};

struct csv_table {
  std::vector<std::string> columns; ///< In lower case.
  std::vector<csv_row> rows;
};

/// Takes quotes, spaces around cells, blank rows, any line ending, and semicolons or tabs in place of commas.
csv_table parse_csv(const std::string& text, const std::string& file_name);
csv_table read_csv(const std::string& path);

/// One line, with quotes only where they are needed.
std::string join_csv(const std::vector<std::string>& cells);

} // namespace bench
