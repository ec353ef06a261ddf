// Other tools' files, through the importers whose parsers are our own. The first byte chooses which.
#include "import/importers.hpp"

#include <array>

#include "files/samples.hpp"
#include "fuzz/checks.hpp"
#include "fuzz/target.hpp"
#include "merge/merge_files.hpp"

namespace hvtrace::fuzz {
namespace {

void fuzz_importers(std::string_view bytes) {
  constexpr std::array kParsers{import::import_json_lines, import::import_chrome, import::import_fxt,
                                import::import_kdebug,     import::import_ktrace, import::import_log};
  Input input(bytes);
  const auto choice = input.take<uint8_t>();
  std::list<import::Stage> stages;
  import::Stage& stage = stages.emplace_back(import::InputOptions{"fuzz"}, [](const std::string&){});
  import::ByteStream content(import::ByteStream::InMemory{input.bytes()});
  import::recognize(content.peek(1));
  stage.source(stage.machine(), "fuzz", SourceRole::kProcess);
  kParsers[choice % kParsers.size()](content, stage);
  stage.seal();
  CheckedStream stream(choice / static_cast<unsigned>(kParsers.size()));
  const Catalog catalog = merge_files(align(stages, ""), stream);
  uint64_t written = 0;
  for (const SourceInfo& source : catalog.sources()) written += catalog.status(source.id).ledger.written;
  require(written == stage.records(), "all that an importer accepts comes out of the merge");
  stream.check_ledgers();
}

Seeds seeds_for_importers() {
  Seeds all{test::kLines,         test::kChrome,       test::fxt_file(),
            test::kdebug_file(2), test::ktrace_file(), test::kLog};
  for (char choice = 0; std::string & seed : all) seed.insert(seed.begin(), choice++);
  return all;
}

}  // namespace

const Target kImporters{"importers", fuzz_importers, seeds_for_importers};

}  // namespace hvtrace::fuzz
