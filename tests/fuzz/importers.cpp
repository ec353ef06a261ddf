// Other tools' files, through the importers whose parsers are our own.
// In the target `importers`, the first byte chooses which.
#include "import/importers.hpp"

#include <array>

#include "base/files.hpp"
#include "export/perfetto_sink.hpp"
#include "files/samples.hpp"
#include "formats/samples.hpp"
#include "fuzz/checks.hpp"
#include "fuzz/memory_file.hpp"
#include "fuzz/target.hpp"
#include "import/meaning/meaning.hpp"
#include "import/nested_ties.hpp"
#include "import/trace_dat_cut.hpp"
#include "merge/merge_files.hpp"

namespace hvtrace::fuzz {
namespace {

using Parser = void (*)(import::ByteStream&, import::Stage&);

// `variety` chooses how the merged stream is checked.
void import_and_merge(Parser parser, std::string_view bytes, unsigned variety) {
  std::list<import::Stage> stages;
  import::Stage& stage = stages.emplace_back(import::InputOptions{"fuzz"}, [](const std::string&){});
  import::ByteStream content(import::ByteStream::InMemory{bytes});
  import::recognize(content.peek(1));
  stage.source(stage.machine(), "fuzz", SourceRole::kProcess);
  parser(content, stage);
  stage.seal();
  import::add_meaning(stage);
  import::nest_ties(stage);
  CheckedStream stream(variety);
  const Catalog catalog = merge_files(align(stages, ""), stream);
  uint64_t written = 0;
  for (const SourceInfo& source : catalog.sources()) written += catalog.status(source.id).ledger.written;
  require(written == stage.records(), "all that an importer accepts comes out of the merge");
  stream.check_ledgers();
}

void fuzz_importers(std::string_view bytes) {
  constexpr std::array kParsers{import::import_json_lines, import::import_chrome, import::import_fxt,
                                import::import_kdebug,     import::import_ktrace, import::import_log};
  Input input(bytes);
  const auto choice = input.take<uint8_t>();
  import_and_merge(kParsers[choice % kParsers.size()], input.bytes(),
                   choice / static_cast<unsigned>(kParsers.size()));
}

Seeds seeds_for_importers() {
  Seeds all{test::kLines,         test::kChrome,       test::fxt_file(),
            test::kdebug_file(2), test::ktrace_file(), test::kLog};
  for (char choice = 0; std::string & seed : all) seed.insert(seed.begin(), choice++);
  all.push_back(
      "\5[2024-01-01 00:00:04.000,000] <inf> m: a\n--- 2 messages dropped ---\n*** Booting ***\n"
      "Jan 01 00:00:05.123456 box app[7]: b\n[Mon Jan  1 00:00:06 2024] c\n2024-01-01T00:00:07+01:00 d\n");
  return all;
}

template <Parser parser>
void fuzz_format(std::string_view bytes) {
  import_and_merge(parser, bytes, static_cast<unsigned>(bytes.size()));
}

Seeds seeds_for_ftrace() {
  const std::string text = test::kFtraceText;
  return {text, test::kKernelsWork, "<html><script class=\"trace-data\">\n" + text + "</script>"};
}

std::string as_perfetto(Parser parser, std::string_view bytes, bool compress) {
  std::list<import::Stage> stages;
  import::Stage& stage = stages.emplace_back(import::InputOptions{"seed"}, [](const std::string&){});
  import::ByteStream content(import::ByteStream::InMemory{bytes});
  parser(content, stage);
  stage.seal();
  const TempFolder folder;
  merge_files(align(stages, ""), *make_perfetto_sink(OutputFile(folder / "seed"), {.compress = compress}));
  return read_file(folder / "seed").value_or("");
}

Seeds seeds_for_perfetto() {
  return {as_perfetto(import::import_json_lines, test::kLines, false),
          as_perfetto(import::import_chrome, test::kChrome, true),
          as_perfetto(import::import_ftrace_text, test::kFtraceText, false),
          as_perfetto(import::import_ftrace_text, test::kKernelsWork, false),
          as_perfetto(import::import_perf_script, test::kPerfScript, false)};
}

void fuzz_cut_trace_dat(std::string_view bytes) {
  const MemoryFile file(bytes);
  const auto mended = import::mend_cut_trace_dat(file.path());
  require(!mended || mended->missing_bytes > 0, "only a file that lacks something is mended");
}

Seeds seeds_for_cut_trace_dat() {
  const std::string whole = test::trace_dat_of("demo", {test::event_format("tick", 7, "")}, "9 app\n", "",
                                               test::u64({1000, 24}) + test::u32({2, 7, 9, 2, 7, 9}));
  return {whole.substr(0, 4096 + 30)};
}

}  // namespace

const Target kCutTraceDat{"cut-trace-dat", fuzz_cut_trace_dat, seeds_for_cut_trace_dat};
const Target kImporters{"importers", fuzz_importers, seeds_for_importers};
const Target kCsv{"csv", fuzz_format<import::import_csv>, [] { return Seeds{test::kCsv}; }};
const Target kFtrace{"ftrace", fuzz_format<import::import_ftrace_text>, seeds_for_ftrace};
const Target kPerfScript{"perf-script", fuzz_format<import::import_perf_script>,
                         [] { return Seeds{test::kPerfScript}; }};
const Target kPerfetto{"perfetto", fuzz_format<import::import_perfetto>, seeds_for_perfetto};

}  // namespace hvtrace::fuzz
