#include "import/importers.hpp"

#include <sys/stat.h>

#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "import/meaning/meaning.hpp"
#include "import/nested_ties.hpp"
#include "import/running_threads.hpp"

namespace hvtrace::import {
namespace {

constexpr size_t kHeadBytes = size_t{256} << 10;

struct Format {
  std::string_view name;
  void (*from_bytes)(ByteStream&, Stage&);
  void (*from_path)(Stage&);
  std::string_view options;  // Those about its clock that mean something for it.
};

constexpr std::array<Format, 13> kFormats{{
    {"hvt", nullptr, import_hvt, ""},
    {"jsonl", import_json_lines, nullptr, "--rate --bits --wrap"},
    {"csv", import_csv, nullptr, "--rate --bits --wrap"},
    {"perfetto", import_perfetto, nullptr, ""},
    {"trace-dat", nullptr, import_trace_dat, "--rate"},
    {"ftrace", import_ftrace_text, nullptr, "--rate"},
    {"perf-script", import_perf_script, nullptr, ""},
    {"ctf", nullptr, import_ctf, "--rate --bits --wrap --unit"},
    {"chrome", import_chrome, nullptr, ""},
    {"fxt", import_fxt, nullptr, "--rate --bits"},
    {"kdebug", import_kdebug, nullptr, "--rate --bits --wrap"},
    {"ktrace", import_ktrace, nullptr, "--rate --bits --wrap"},
    {"log", import_log, nullptr, "--rate --bits --wrap --unit --zone --year --pattern"},
}};

void check_options(const InputOptions& options, const Format& format) {
  for (const auto& [option, given] : {std::pair("--rate", options.rate.has_value()),
                                      {"--bits", options.bits != 64},
                                      {"--wrap", options.wrap.has_value()},
                                      {"--unit", options.unit.has_value()},
                                      {"--zone", options.zone.has_value()},
                                      {"--year", options.year.has_value()},
                                      {"--pattern", !options.pattern.empty()}}) {
    if (given && format.options.find(option) == std::string_view::npos)
      throw UsageError(option + (" does not apply to the format " + std::string(format.name)) +
                       "; leave it out");
  }
  if (options.wrap && options.bits != 64)
    throw UsageError("--wrap and --bits both say where it wraps; leave one out");
  if (options.unit && options.rate && options.bits == 64)
    throw UsageError("--unit and --rate both say how fast it counts; leave one out");
}

const Format& choose_format(const InputOptions& options, ByteStream* bytes) {
  std::string_view name = options.format;
  if (const std::string_view advice = bytes != nullptr ? advice_on(bytes->peek(kHeadBytes)) : "";
      !advice.empty() && name != "ctf")
    throw Error(std::string(advice));
  if (name.empty())
    name = bytes == nullptr ? "ctf" : !options.pattern.empty() ? "log" : recognize(bytes->peek(kHeadBytes));
  const auto* format =
      std::find_if(kFormats.begin(), kFormats.end(), [&](const Format& one) { return one.name == name; });
  if (format == kFormats.end()) {
    if (bytes != nullptr && !bytes->damage().empty())
      throw Error("its gzip data is " + std::string(bytes->damage()) + "; copy it again");
    if (bytes != nullptr && bytes->peek(1).empty())
      throw Error("it is empty; record it again, or leave it out");
    throw Error("its format is not known; give --format, or --pattern for a log, and save text as UTF-8");
  }
  check_options(options, *format);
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
    if (bytes->damage() == "cut short") stage.warn("its gzip data is cut short; all that is there was read");
    if (bytes->damage() == "damaged") {
      stage.reject(
          "byte " + std::to_string(bytes->offset()),
          "its gzip data is damaged, so the records just before may be wrong, and nothing after can be read");
    }
  } else if (bytes && (!S_ISREG(status.st_mode) || bytes->compressed())) {
    throw Error("the format " + stage.format + " is read in place; unpack or save it to a plain file first");
  } else {
    if (on_progress) stage.on_progress = [&] { on_progress(-1); };
    format.from_path(stage);
  }
  stage.on_progress = nullptr;
  if (stage.sources.empty()) stage.source(stage.machine(), options.stem(), SourceRole::kProcess);
  stage.seal();
  if (stage.is_read_in_place()) return;
  if (format.name == "ctf" && !stage.is_own_export) fill_in_threads(stage);
  add_meaning(stage);
  nest_ties(stage);
}

}  // namespace

std::string format_names() {
  std::string names;
  for (const Format& format : kFormats) names.append(names.empty() ? "" : "|").append(format.name);
  return names;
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
