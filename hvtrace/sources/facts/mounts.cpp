#include "sources/facts/mounts.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

// The kernel writes white space and backslashes as three octal digits.
std::string without_octal_escapes(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto code = text[at] == '\\' ? parse_integer<uint8_t>(text.substr(at + 1, 3), 8) : std::nullopt;
    plain += code ? static_cast<char>(*code) : text[at];
    if (code) at += 3;
  }
  return plain;
}

}  // namespace

// A line is ID PARENT DEVICE ROOT PLACE OPTIONS [TAG]... - TYPE SOURCE OPTIONS.
std::vector<Mount> read_mounts(const std::string& path) {
  std::vector<Mount> mounts;
  const std::string table = read_file(path).value_or("");
  for (const std::string_view line : split(table, "\n")) {
    const auto words = split(line, " ");
    const auto dash = std::find(words.begin(), words.end(), "-");
    if (dash - words.begin() < 6 || words.end() - dash < 3) continue;
    mounts.push_back({parse_integer<uint64_t>(words[0]).value_or(0), without_octal_escapes(words[3]),
                      without_octal_escapes(words[4]), std::string(dash[1]), without_octal_escapes(dash[2]),
                      std::string(words.back())});
  }
  return mounts;
}

}  // namespace hvtrace
