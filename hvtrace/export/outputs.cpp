#include "export/outputs.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "export/chrome_sink.hpp"
#include "export/ctf_sink.hpp"
#include "export/folded_sink.hpp"
#include "export/fxt_sink.hpp"
#include "export/parquet_sink.hpp"
#include "export/perfetto_sink.hpp"
#include "export/text_sink.hpp"
#include "file/trace_writer.hpp"

namespace hvtrace {
namespace {

struct Format {
  std::string_view extension;
  // Null for the one that is a folder.
  std::unique_ptr<Sink> (*open)(OutputFile file, const OutputOptions& options);
};

template <class Type, auto... Arguments>
std::unique_ptr<Sink> make(OutputFile file, const OutputOptions& /*options*/) {
  return std::make_unique<Type>(std::move(file), Arguments...);
}

template <auto Make>
std::unique_ptr<Sink> make_by(OutputFile file, const OutputOptions& /*options*/) {
  return Make(std::move(file));
}

constexpr std::array<Format, 10> kFormats{{
    {".hvt", make<TraceWriter>},
    {".pftrace",
     [](OutputFile file, const OutputOptions& options) {
       return make_perfetto_sink(std::move(file), options.perfetto);
     }},
    {".parquet",
     [](OutputFile file, const OutputOptions& options) {
       return make_parquet_sink(std::move(file), options.host);
     }},
    {".json", make_by<make_chrome_sink>},
    {".fxt", make_by<make_fxt_sink>},
    {".ctf", nullptr},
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

Output::Output(const std::string& path, OldOutput old, const OutputOptions& options) {
  if (const Format& format = format_of(path); format.open != nullptr) {
    sink_ = format.open(file_.emplace(path, old).share(), options);
  } else {
    folder_ = std::make_unique<OutputFolder>(path, old);
    sink_ = make_ctf_sink(*folder_);
  }
}

Outputs::Outputs(const std::vector<std::string>& paths, OldOutput old, const OutputOptions& options) {
  for (auto path = paths.begin(); path != paths.end(); ++path) {
    const auto is_the_same = [&](const std::string& other) {
      return same_file(other, *path) || same_file(other + "/metadata", *path + "/metadata");
    };
    if (std::any_of(paths.begin(), path, is_the_same))
      throw UsageError("'" + *path + "' is given twice as an output; leave one out");
    all_.add(outputs_.emplace_back(*path, old, options).sink());
  }
}

// Each is closed, since that is what saves a deleted one.
void Outputs::finish() {
  all_.finish();
  std::string failures;
  for (Output& output : outputs_) {
    try {
      output.close();
    } catch (const Error& error) {
      failures.append(failures.empty() ? "" : ". ").append(error.what());
    }
  }
  if (!failures.empty()) throw Error(failures);
}

}  // namespace hvtrace
