// The libFuzzer target for the importers' parsers and for expressions. The first byte chooses which.
#include <array>

#include "analysis/measure.hpp"
#include "base/error.hpp"
#include "import/importers.hpp"
#include "import/merge_files.hpp"

namespace {

using namespace hvtrace;

// Whatever an importer accepts must come out of the merge, record for record.
void import_and_merge(void (*importer)(import::ByteStream&, import::Stage&), std::string_view input) {
  std::list<import::Stage> stages;
  import::Stage& stage = stages.emplace_back(import::InputOptions{"fuzz"}, [](const std::string&){});
  import::ByteStream bytes(import::ByteStream::InMemory{input});
  stage.source(stage.machine(), "fuzz", SourceRole::kProcess);
  importer(bytes, stage);
  stage.seal();
  Fanout nowhere;
  uint64_t written = 0;
  const Catalog catalog = merge_files(align(stages, ""), nowhere);
  for (const SourceInfo& source : catalog.sources()) written += catalog.status(source.id).ledger.written;
  if (written != stage.records()) std::abort();
}

void parse_and_evaluate(std::string_view input) {
  Catalog catalog;
  for (const Definition& definition :
       std::vector<Definition>{MachineInfo{}, SourceInfo{}, LaneInfo{},
                               SchemaInfo{{}, {"a", "b", EventKind::kInstant, {{"n"}}}}}) {
    catalog.apply(definition);
  }
  const Word slot = 7;
  const Event event{.payload = &slot, .payload_words = 1};
  query::Expression(input).matches({catalog, event});
}

}  // namespace

// Returns -1 for input that is refused, as libFuzzer allows.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr std::array kImporters{import::import_json_lines, import::import_chrome, import::import_fxt,
                                  import::import_kdebug,     import::import_ktrace, import::import_log};
  if (size == 0) return -1;
  const std::string_view input(reinterpret_cast<const char*>(data) + 1, size - 1);
  const size_t choice = data[0] % (kImporters.size() + 2);
  try {
    if (choice < kImporters.size()) import_and_merge(kImporters.at(choice), input);
    if (choice == kImporters.size()) parse_and_evaluate(input);
    if (choice > kImporters.size()) analysis::parse_measures(input);
  } catch (const Error&) {
    return -1;
  }
  return 0;
}
