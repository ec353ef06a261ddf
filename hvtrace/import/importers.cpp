#include "import/importers.hpp"

#include <sys/stat.h>

#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "export/fxt_format.hpp"
#include "file/format.hpp"

namespace hvtrace::import {
namespace {

constexpr size_t kHeadBytes = size_t{256} << 10;

struct Format {
  std::string_view name;
  void (*from_bytes)(ByteStream&, Stage&);
  void (*from_path)(Stage&);
  bool has_ticks;  // --rate means something.
  bool may_wrap;   // So does --bits.
};

constexpr std::array<Format, 9> kFormats{{
    {"hvt", nullptr, import_hvt, false, false},
    {"jsonl", import_json_lines, nullptr, true, true},
    {"trace-dat", nullptr, import_trace_dat, true, false},
    {"ctf", nullptr, import_ctf, true, false},
    {"chrome", import_chrome, nullptr, false, false},
    {"fxt", import_fxt, nullptr, true, true},
    {"kdebug", import_kdebug, nullptr, true, true},
    {"ktrace", import_ktrace, nullptr, true, true},
    {"log", import_log, nullptr, true, true},
}};

std::string_view after_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

std::string_view recognize_text(std::string_view head) {
  if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);
  head = after_space(head);
  if (head.starts_with("/* CTF")) return "ctf";
  if (head.starts_with('[')) {
    const std::string_view inside = after_space(head.substr(1));
    if (inside.empty() || inside.front() == '{' || inside.front() == ']') return "chrome";
  }
  const size_t events = head.find("\"traceEvents\"");
  if (head.starts_with('{') && events != std::string_view::npos && events < head.find("\"ts\""))
    return "chrome";
  for (const std::string_view line : split(head, "\r\n")) {
    if (after_space(line).starts_with('{') && line.find("\"ts\"") != std::string_view::npos) return "jsonl";
  }
  if (has_log_line(head)) return "log";
  if (!head.starts_with('{')) return {};
  return head.substr(0, head.find_first_of("\r\n")).ends_with('}') ? "jsonl" : "chrome";
}

const Format& choose_format(const InputOptions& options, ByteStream* bytes) {
  std::string_view name = options.format;
  if (name.empty())
    name = bytes == nullptr ? "ctf" : !options.pattern.empty() ? "log" : recognize(bytes->peek(kHeadBytes));
  const auto* format =
      std::find_if(kFormats.begin(), kFormats.end(), [&](const Format& one) { return one.name == name; });
  if (format == kFormats.end()) {
    if (bytes != nullptr && bytes->peek(1).empty())
      throw Error("it is empty; record it again, or leave it out");
    throw Error("its format is not known; give --format, or --pattern for a log, and save text as UTF-8");
  }
  const auto refuse = [&](const std::string& option) {
    throw UsageError(option + " does not apply to the format " + std::string(name) + "; leave it out");
  };
  if (options.rate && !format->has_ticks) refuse("--rate");
  if (options.bits != 64 && !format->may_wrap) refuse("--bits");
  if (!options.pattern.empty() && name != "log") refuse("--pattern");
  if (bytes == nullptr && name != "ctf") throw UsageError("it is a folder, which only a CTF trace can be");
  return *format;
}

void read_unnamed(Stage& stage, const std::function<void(double)>& on_progress) {
  const InputOptions& options = stage.options();
  struct stat status {};
  const bool exists = ::stat(options.path.c_str(), &status) == 0;
  std::optional<ByteStream> bytes;
  if (!exists || !S_ISDIR(status.st_mode)) bytes.emplace(options.path);
  const Format& format = choose_format(options, bytes ? &*bytes : nullptr);
  stage.format = format.name;
  if (format.from_bytes != nullptr && bytes) {
    if (on_progress) stage.on_progress = [&] { on_progress(bytes->done()); };
    format.from_bytes(*bytes, stage);
    if (bytes->cut_short()) stage.warn("its gzip data is cut short; all that is there was read");
  } else if (bytes && (!S_ISREG(status.st_mode) || bytes->compressed())) {
    throw Error("the format " + stage.format + " is read in place; unpack or save it to a plain file first");
  } else {
    if (on_progress) stage.on_progress = [&] { on_progress(-1); };
    format.from_path(stage);
  }
  stage.on_progress = nullptr;
  if (stage.sources.empty()) stage.source(stage.machine(), options.stem(), SourceRole::kProcess);
  stage.seal();
}

}  // namespace

std::string format_names() {
  std::string names;
  for (const Format& format : kFormats) names.append(names.empty() ? "" : "|").append(format.name);
  return names;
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
  return recognize_text(head);
}

void read_input(Stage& stage, const std::function<void(double)>& on_progress) {
  const std::string name = "'" + stage.options().path + "'";
  const auto named = [&](const std::string& text) {
    return text.find(name) != std::string::npos ? text
                                                : name + (text.starts_with("cannot") ? " " : ": ") + text;
  };
  try {
    read_unnamed(stage, on_progress);
  } catch (const UsageError& error) {
    throw UsageError(named(error.what()));
  } catch (const Error& error) {
    throw Error(named(error.what()));
  }
}

}  // namespace hvtrace::import
