// Tells a file's format from its first bytes.
#include <algorithm>

#include "base/text.hpp"
#include "export/fxt_format.hpp"
#include "file/format.hpp"
#include "import/ftrace_text.hpp"
#include "import/importers.hpp"

namespace hvtrace::import {
namespace {

using namespace std::string_view_literals;

struct Foreign {
  std::string_view magic;
  std::string_view advice;
};
constexpr std::string_view kUtf16Advice =
    "it is UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8 FILE > NEW`";
constexpr Foreign kForeign[] = {
    {"PERFILE2", "it is a perf.data file; print it with `perf script --ns -i FILE > NEW`, and merge that"},
    {"\xff\xfe\0\0"sv, "it is UTF-32 text; convert it with `iconv -f UTF-32 -t UTF-8 FILE > NEW`"},
    {"\xff\xfe", kUtf16Advice},
    {"\xfe\xff", kUtf16Advice},
    {"\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it with `unzstd FILE`"},
    {"\xfd"
     "7zXZ",
     "it is compressed with xz; unpack it with `unxz FILE`"},
    {"BZh9", "it is compressed with bzip2; unpack it with `bunzip2 FILE`"},
    {"PK\x03\x04",
     "it is a zip archive or a workbook; unpack it with `unzip FILE`, or save the sheet as CSV"},
    {"LPKSHHRH",
     "it is a journal of systemd; print it with `journalctl --file FILE -o short-iso-precise > NEW`"},
};

std::string_view after_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

std::string_view recognize_text(std::string_view head) {
  if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);
  const std::vector<std::string_view> lines = split(head, "\r\n");
  head = after_space(head);
  if (head.starts_with("/* CTF") || head.starts_with("\x1e")) return "ctf";
  if (is_web_page(head) || packed_atrace_start(head)) return "ftrace";
  if (head.starts_with('[')) {
    const std::string_view inside = after_space(head.substr(1));
    if (inside.empty() || inside.front() == '{' || inside.front() == ']') return "chrome";
  }
  const size_t events = std::min(head.find("\"traceEvents\""), head.find("\"systemTraceEvents\""));
  if (head.starts_with('{') && events != std::string_view::npos && events < head.find("\"ts\""))
    return "chrome";
  const auto is_json_line = [](std::string_view line) {
    return after_space(line).starts_with('{') && line.find("\"ts\"") != std::string_view::npos;
  };
  if (std::any_of(lines.begin(), lines.end(), is_json_line)) return "jsonl";
  // A log may quote a trace, as the kernel's does at an oops. So the first line that has a format decides.
  const LogLineTest is_log_line = log_line_test();
  for (const std::string_view line : lines) {
    if (csv_separator(line)) return "csv";
    if (is_log_line(line)) return "log";
    if (is_ftrace_line(line)) return "ftrace";
    if (is_perf_script_line(line)) return "perf-script";
  }
  if (!head.starts_with('{')) return {};
  return head.substr(0, head.find_first_of("\r\n")).ends_with('}') ? "jsonl" : "chrome";
}

}  // namespace

std::optional<char> csv_separator(std::string_view line) {
  constexpr size_t kLongestHeading = 4096;
  // No heading of ours has JSON in it, and nearly every other line does.
  if (line.size() > kLongestHeading || line.find('{') != std::string_view::npos) return std::nullopt;
  const std::string lower = lower_case(line);
  for (const std::string_view separator : {",", ";", "\t", "|"}) {
    const std::vector<std::string_view> cells = split(lower, separator);
    const auto has = [&](std::string_view name) {
      return std::any_of(cells.begin(), cells.end(),
                         [&](std::string_view cell) { return split(cell, "\" ") == std::vector{name}; });
    };
    if (has("ts") && has("name")) return separator.front();
  }
  return std::nullopt;
}

std::string_view recognize(std::string_view head) {
  if (head.starts_with(hvt::kMagic)) return "hvt";
  if (head.starts_with("\x17\x08\x44tracing")) return "trace-dat";
  if (head.size() >= 8 && load<uint64_t>(head, 0) == fxt::kMagic) return "fxt";
  if (head.size() >= 24) {
    const auto word = load<uint32_t>(head, 0);
    if (word >> 16 == 0x55aa || word == 0x1000) return "kdebug";
    if (word == 0x75d11d57 || word == 0xc1fc1fc1) return "ctf";
    // The version record: 4 words of event 0, in a group.
    if ((word & 0xfffff) == 4 && load<uint32_t>(head, 16) == 0x00020000) return "ktrace";
  }
  if (is_perfetto(head)) return "perfetto";
  return advice_on(head).empty() ? recognize_text(head) : "";
}

std::string_view advice_on(std::string_view head) {
  for (const Foreign& foreign : kForeign) {
    if (head.starts_with(foreign.magic)) return foreign.advice;
  }
  constexpr size_t kTarMagicAt = 257;
  if (head.size() > kTarMagicAt && head.substr(kTarMagicAt).starts_with("ustar"))
    return "it is a tar archive; unpack it with `tar -xf FILE`";
  // With no byte order mark, every other byte of Latin text is 0.
  const auto is_wide = [&](size_t zero_at) {
    constexpr size_t kLetters = 8;
    for (size_t i = 0; i < 2 * kLetters; ++i) {
      if (i >= head.size() || (head[i] == '\0') != (i % 2 == zero_at)) return false;
    }
    return true;
  };
  if (is_wide(1)) return "it is UTF-16 text; convert it with `iconv -f UTF-16LE -t UTF-8 FILE > NEW`";
  return is_wide(0) ? "it is UTF-16 text; convert it with `iconv -f UTF-16BE -t UTF-8 FILE > NEW`" : "";
}

}  // namespace hvtrace::import
