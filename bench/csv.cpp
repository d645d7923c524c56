#include "csv.hpp"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <regex>
#include <sstream>
#include <stdexcept>

namespace bench {
namespace {

struct record {
  int line;
  std::vector<std::string> cells;
};

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::string trimmed(const std::string& text) {
  static const std::regex padding("^(\\s|\xC2\xA0)+|(\\s|\xC2\xA0)+$");
  return std::regex_replace(text, padding, "");
}

std::string place_of(const std::string& file_name, int line) { return file_name + ", line " + std::to_string(line); }

/// Leaves out the rows whose cells are all empty.
std::vector<record> split_records(const std::string& text, const std::string& file_name) {
  const std::size_t first_separator = text.find_first_of(",;\t");
  const char separator = first_separator == std::string::npos ? ',' : text[first_separator];
  std::vector<record> records;
  record next = {1, {""}};
  int line = 1;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    line += letter == '\n' ? 1 : 0;
    if (letter == '"' && quoted && text[at + 1] == '"') {
      next.cells.back() += text[++at];
    } else if (letter == '"' && (quoted || trimmed(next.cells.back()).empty())) {
      quoted = !quoted;
    } else if (quoted || (letter != separator && letter != '\n')) {
      next.cells.back() += letter;
    } else if (letter == separator) {
      next.cells.emplace_back();
    } else {
      for (std::string& cell : next.cells) cell = trimmed(cell);
      if (std::any_of(next.cells.begin(), next.cells.end(), [](const auto& cell) { return !cell.empty(); }))
        records.push_back(next);
      next = {line, {""}};
    }
  }
  if (quoted) throw std::runtime_error(place_of(file_name, next.line) + ": a quote is never closed");
  return records;
}

} // namespace

std::string csv_row::text(const std::string& column) const {
  return cells_.count(column) == 0 ? std::string() : cells_.at(column);
}

std::string csv_row::keyword(const std::string& column) const {
  if (cells_.count(column) == 0) refuse(column, "the header, which is the first row, has no such column");
  if (text(column).empty()) refuse(column, "it is empty");
  return lower_case(text(column));
}

std::int64_t csv_row::whole_number(const std::string& column, const std::string& digits) const {
  // Three zeros after the point may as well be thousands.
  static const std::regex number(R"(\s*\d{1,18}([.,]00?)?\s*)");
  if (!std::regex_match(digits, number)) refuse(column, "'" + digits + "' is not a whole number in plain digits");
  return std::stoll(digits);
}

void csv_row::refuse(const std::string& column, const std::string& cause) const {
  throw std::runtime_error(place_ + ", column " + column + ": " + cause);
}

csv_table parse_csv(const std::string& text, const std::string& file_name) {
  if (text.find('\0') != std::string::npos)
    throw std::runtime_error(file_name + " is UTF-16 or no text at all: save it as CSV in UTF-8");
  static const std::regex byte_order_mark("^\xEF\xBB\xBF"), line_end("\r\n?");
  const std::vector<record> records = split_records(
      std::regex_replace(std::regex_replace(text, byte_order_mark, ""), line_end, "\n") + '\n', file_name);
  if (records.empty()) throw std::runtime_error(file_name + " is empty");

  csv_table table;
  const record& header = records.front();
  for (const std::string& cell : header.cells) {
    if (std::count(table.columns.begin(), table.columns.end(), lower_case(cell)) > 0)
      throw std::runtime_error(place_of(file_name, header.line) + ": the header has the column " + cell + " twice");
    if (!cell.empty()) table.columns.push_back(lower_case(cell));
  }
  for (auto row = records.begin() + 1; row != records.end(); ++row) {
    const std::string place = place_of(file_name, row->line);
    if (row->cells.size() != header.cells.size()) {
      throw std::runtime_error(place + ": it has " + std::to_string(row->cells.size()) +
                               " cells, but the header on line " + std::to_string(header.line) + " has " +
                               std::to_string(header.cells.size()));
    }
    std::map<std::string, std::string> cells;
    for (std::size_t i = 0; i < header.cells.size(); ++i) cells[lower_case(header.cells[i])] = row->cells[i];
    table.rows.emplace_back(place, std::move(cells));
  }
  return table;
}

csv_table read_csv(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream text;
  text << file.rdbuf();
  return parse_csv(text.str(), path);
}

std::string join_csv(const std::vector<std::string>& cells) {
  std::string line;
  for (const std::string& cell : cells) {
    const bool plain = cell.find_first_of(",\"\n") == std::string::npos;
    line += (plain ? cell : '"' + std::regex_replace(cell, std::regex("\""), "\"\"") + '"') + ',';
  }
  return line.substr(0, line.size() - 1);
}

} // namespace bench
