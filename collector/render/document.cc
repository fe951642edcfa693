#include "collector/render/document.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "collector/base/text.h"
#include "collector/render/html/code_spans.h"

namespace stallwatch {
namespace {

size_t Width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

bool HasTitles(const Table& table) {
  return std::ranges::any_of(table.columns,
                             [](const Table::Column& column) { return !column.title.empty(); });
}

std::vector<std::string> Titles(const Table& table) {
  std::vector<std::string> titles;
  titles.reserve(table.columns.size());
  for (const Table::Column& column : table.columns) titles.push_back(column.title);
  return titles;
}

// Returns more backticks than `text` has in a row, so that the text cannot end the code span that it is put
// in.
std::string Fence(std::string_view text, size_t min_length) {
  std::string fence(min_length, '`');
  while (text.find(fence) != std::string_view::npos) fence += '`';
  return fence;
}

std::string MarkdownCell(const std::string& text, Table::Kind kind) {
  if (kind != Table::kCode || text.empty()) return EscapeMarkdown(text);
  const std::string code = absl::StrReplaceAll(Printable(text), {{"|", "\\|"}});
  const std::string fence = Fence(code, 1);
  const char* space = fence.size() > 1 || code.ends_with('\\') ? " " : "";
  return absl::StrCat(fence, space, code, space, fence);
}

}  // namespace

std::string ToText(const Section& section) {
  if (section.empty()) return "";
  std::string text = section.title.empty() ? "" : Printable(section.title) + "\n";
  for (const std::string& line : section.lines) absl::StrAppend(&text, "  ", Printable(line), "\n");

  const Table& table = section.table;
  std::vector<std::vector<std::string>> rows = table.rows;
  if (!rows.empty() && HasTitles(table)) rows.insert(rows.begin(), Titles(table));
  std::vector<size_t> widths(table.columns.size());
  for (std::vector<std::string>& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = Printable(row[column]);
      widths[column] = std::max(widths[column], Width(row[column]));
    }
  }
  for (const std::vector<std::string>& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - Width(row[column]), ' ');
      text += "  ";
      text += table.columns[column].kind == Table::kNumber ? padding + row[column] : row[column] + padding;
    }
    absl::StripTrailingAsciiWhitespace(&text);
    text += "\n";
  }
  return text;
}

std::string EscapeMarkdown(std::string_view text) {
  std::string escaped;
  for (const char character : Printable(text)) {
    if (std::string_view("\\`*_[]<>|&~$#@").find(character) != std::string_view::npos) escaped += '\\';
    escaped += character;
  }
  return escaped;
}

std::string MarkdownCodeBlock(std::string_view lines) {
  const std::string fence = Fence(lines, 3);
  return absl::StrCat(fence, "text\n", std::string(lines), fence, "\n");
}

std::string ToMarkdown(const Section& section) {
  if (section.empty()) return "";
  std::string text = section.title.empty() ? "" : "### " + EscapeMarkdown(section.title) + "\n\n";
  for (const std::string& line : section.lines) absl::StrAppend(&text, "- ", EscapeMarkdown(line), "\n");
  const Table& table = section.table;
  if (table.rows.empty()) return text;
  if (!section.lines.empty()) text += "\n";
  for (const Table::Column& column : table.columns)
    absl::StrAppend(&text, "| ", EscapeMarkdown(column.title), " ");
  text += "|\n";
  for (const Table::Column& column : table.columns) text += column.kind == Table::kNumber ? "|--:" : "|---";
  text += "|\n";
  for (const std::vector<std::string>& row : table.rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      absl::StrAppend(&text, "| ", MarkdownCell(row[column], table.columns[column].kind), " ");
    }
    text += "|\n";
  }
  return text;
}

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      Printable(text), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string ToHtml(const Section& section) {
  if (section.empty()) return "";
  std::string html =
      section.title.empty() ? "<section>" : "<section><h2>" + EscapeHtml(section.title) + "</h2>";
  for (const std::string& line : section.lines)
    absl::StrAppend(&html, "<p>", EscapeHtmlWithCode(line), "</p>");
  const Table& table = section.table;
  const auto add_row = [&](const char* tag, const std::vector<std::string>& cells) {
    constexpr const char* kClasses[] = {"words", "number", "code"};
    html += "<tr>";
    for (size_t column = 0; column < cells.size(); ++column) {
      absl::StrAppend(&html, "<", tag, " class=", kClasses[table.columns[column].kind], ">",
                      EscapeHtml(cells[column]), "</", tag, ">");
    }
    html += "</tr>\n";
  };
  if (!table.rows.empty()) {
    html += "<table>";
    if (HasTitles(table)) add_row("th", Titles(table));
    for (const std::vector<std::string>& row : table.rows) add_row("td", row);
    html += "</table>";
  }
  return html + "</section>\n";
}

}  // namespace stallwatch
