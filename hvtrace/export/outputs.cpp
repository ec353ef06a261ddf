#include "export/outputs.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "export/chrome_sink.hpp"
#include "export/ctf_sink.hpp"
#include "export/folded_sink.hpp"
#include "export/fxt_sink.hpp"
#include "export/perfetto_sink.hpp"
#include "export/text_sink.hpp"
#include "file/trace_writer.hpp"

namespace hvtrace {
namespace {

struct Format {
  std::string_view extension;
  std::unique_ptr<Sink> (*open)(const std::string& path);
};

template <class Type, auto... Arguments>
std::unique_ptr<Sink> make(const std::string& path) {
  return std::make_unique<Type>(OutputFile(path), Arguments...);
}

template <auto Make>
std::unique_ptr<Sink> make_by(const std::string& path) {
  return Make(OutputFile(path));
}

constexpr std::array<Format, 9> kFormats{{
    {".hvt", make<TraceWriter>},
    {".pftrace", make_by<make_perfetto_sink>},
    {".json", make_by<make_chrome_sink>},
    {".fxt", make_by<make_fxt_sink>},
    {".ctf", make_ctf_sink},
    {".folded", make_by<make_folded_sink>},
    {".jsonl", make<TextSink, TextFormat::kJsonLines>},
    {".csv", make<TextSink, TextFormat::kCsv>},
    {".txt", make<TextSink, TextFormat::kText>},
}};

const Format& format_of(const std::string& path) {
  std::string known;
  for (const Format& format : kFormats) {
    if (path.ends_with(format.extension)) return format;
    known.append(" ").append(format.extension);
  }
  throw UsageError("cannot tell the format of '" + path + "'; end its name with one of" + known);
}

}  // namespace

Outputs::Outputs(const std::vector<std::string>& paths) {
  for (auto path = paths.begin(); path != paths.end(); ++path) {
    const Format& format = format_of(*path);
    if (std::any_of(paths.begin(), path, [&](const std::string& other) { return same_file(other, *path); })) {
      throw UsageError("'" + *path + "' is given twice as an output; leave one out");
    }
    add(format.open(*path));
  }
}

void Outputs::add(std::unique_ptr<Sink> sink) {
  all_.add(*sink);
  sinks_.push_back(std::move(sink));
}

}  // namespace hvtrace
