// What a report says, apart from how it is shown. All text in it is plain, and may come from the job: each
// renderer escapes it.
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

// Shown in this order. One with neither lines nor rows is left out.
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
// `lines` are printable already.
std::string MarkdownCodeBlock(std::string_view lines);
// For content and for quoted attributes.
std::string EscapeHtml(std::string_view text);

}  // namespace stallwatch
