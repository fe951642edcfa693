// The sections and tables of a report, and their rendering as text, Markdown and HTML.
//
// All text in a Section is plain and may come from the job, so each renderer escapes it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stallwatch {

struct Table {
  enum Kind { kWords, kNumber, kCode };
  struct Column {
    std::string title;
    Kind kind = kNumber;
  };

  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
};

// The title, the lines and the table are shown in this order. A section with neither lines nor rows is left
// out.
struct Section {
  bool empty() const { return lines.empty() && table.rows.empty(); }

  std::string title;
  std::vector<std::string> lines;
  Table table;
};

std::string ToText(const Section& section);
std::string ToMarkdown(const Section& section);
std::string ToHtml(const Section& section);

std::string EscapeMarkdown(std::string_view text);
// `lines` must have been through Printable already.
std::string MarkdownCodeBlock(std::string_view lines);
// The result is safe both as an element's content and in a quoted attribute.
std::string EscapeHtml(std::string_view text);

}  // namespace stallwatch
