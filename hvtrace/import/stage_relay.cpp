#include "import/stage_relay.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "record/catalog.hpp"
#include "wire/codec.hpp"

namespace hvtrace::import {
namespace {

constexpr size_t kRelayedWords = 4096;

struct RelayedHead {
  Staged record;
  uint64_t payload_words;
};
static_assert(std::is_trivially_copyable_v<RelayedHead> && sizeof(RelayedHead) % sizeof(Word) == 0);
constexpr size_t kRelayedHeadWords = sizeof(RelayedHead) / sizeof(Word);

struct RelayedRecords {
  std::vector<Schema> new_schemas;
  std::vector<Word> words;  // Each record's head, and then its payload.

  static void members(auto& self, auto&& visit) { visit(self.new_schemas, self.words); }
};

// The rest of the stage, which comes last.
struct RelayedTables {
  std::vector<MachineInfo> machines;
  std::vector<Stage::Source> sources;
  std::vector<LaneInfo> lanes;
  std::vector<Stage::Naming> namings;
  std::vector<std::string> rejections;
  std::vector<std::string> warnings;
  uint64_t rejected = 0;
  uint64_t unreported = 0;
  uint64_t wraps = 0;
  int64_t longest_wrap = 0;
  uint64_t cut = 0;
  uint64_t trace_id = 0;
  bool shifted_to_host = false;
  bool has_rate = false;
  bool is_own_export = false;

  static void members(auto& self, auto&& visit) {
    visit(self.machines, self.sources, self.lanes, self.namings, self.rejections, self.warnings,
          self.rejected, self.unreported, self.wraps, self.longest_wrap, self.cut, self.trace_id,
          self.shifted_to_host, self.has_rate, self.is_own_export);
  }
};

using Relayed = std::variant<RelayedRecords, RelayedTables>;

bool payload_fits(const Schema& schema, std::span<const Word> payload) {
  size_t words = schema.fields.size();
  if (payload.size() < words) return false;
  for (size_t i = 0; i < schema.fields.size(); ++i) {
    if (!has_tail(schema.fields[i].type)) continue;
    if (payload[i] > kMaxStringBytes) return false;
    words += words_for(payload[i]);
  }
  return words == payload.size();
}

}  // namespace

class StageRelay {
 public:
  StageRelay(Stage& stage, uint64_t most_records) : stage_(stage), records_left_(most_records) {}

  // In the child.
  void send_all(const std::function<void(Stage&)>& importer, const Send& send) {
    std::vector<Word> words;
    size_t schemas_sent = stage_.schemas.size();
    const auto flush = [&] {
      const auto unsent =
          std::span(stage_.schemas).subspan(std::exchange(schemas_sent, stage_.schemas.size()));
      send(codec::encode(Relayed(RelayedRecords{{unsent.begin(), unsent.end()}, std::exchange(words, {})})));
    };
    stage_.on_progress = nullptr;
    std::vector<std::string> warnings;
    stage_.warn_ = [&](const std::string& text) { warnings.push_back(text); };
    stage_.relay_ = [&](const Staged& record, std::span<const Word> payload) {
      const RelayedHead head{record, payload.size()};
      words.resize(words.size() + kRelayedHeadWords);
      std::memcpy(&words[words.size() - kRelayedHeadWords], &head, sizeof head);
      words.insert(words.end(), payload.begin(), payload.end());
      if (words.size() >= kRelayedWords) flush();
    };
    importer(stage_);
    flush();
    send(codec::encode(Relayed(RelayedTables{
        std::move(stage_.machines), std::move(stage_.sources), std::move(stage_.lanes),
        std::move(stage_.namings), std::move(stage_.rejections_), std::move(warnings), stage_.rejected_,
        stage_.unreported_, stage_.wraps_, stage_.longest_wrap_, stage_.cut_, stage_.clock.trace_id,
        stage_.clock.shifted_to_host, stage_.clock.rate.has_value(), stage_.is_own_export})));
  }

  // In the parent. Throws ProtocolError for what no importer would send.
  void receive(std::string_view bytes) {
    for (Relayed& message : codec::decode_all<Relayed>(bytes))
      std::visit([this](auto& body) { take(body); }, message);
  }

 private:
  void take(RelayedRecords& records) {
    for (Schema& schema : records.new_schemas) {
      codec::expect(schema.valid());
      stage_.add_schema(std::move(schema));
    }
    for (std::span<const Word> left = records.words; !left.empty();) {
      RelayedHead head{};
      codec::expect(left.size() >= kRelayedHeadWords && records_left_-- > 0);
      std::memcpy(static_cast<void*>(&head), left.data(), sizeof head);
      left = left.subspan(kRelayedHeadWords);
      const Staged& record = head.record;
      codec::expect(head.payload_words <= left.size() && raw(record.schema) < stage_.schemas.size() &&
                    payload_fits(stage_.schemas[raw(record.schema)], left.first(head.payload_words)) &&
                    raw(record.stamp) >= -kNever.count() && raw(record.stamp) <= kNever.count() &&
                    record.error >= 0ns && record.route <= Route::kLast);
      lanes_used_ = std::max(lanes_used_, size_t{raw(record.lane)} + 1);
      stage_.add(record, left.first(head.payload_words));
      left = left.subspan(head.payload_words);
    }
  }

  void take(RelayedTables& tables) {
    codec::expect(lanes_used_ <= tables.lanes.size() && (tables.rejected == 0 || !tables.rejections.empty()));
    for (size_t id = 0; const MachineInfo& machine : tables.machines) codec::expect(raw(machine.id) == id++);
    for (size_t id = 0; const Stage::Source& source : tables.sources)
      codec::expect(raw(source.info.id) == id++ && raw(source.info.machine) < tables.machines.size());
    for (const LaneInfo& lane : tables.lanes) codec::expect(raw(lane.source) < tables.sources.size());
    for (const Stage::Naming& naming : tables.namings)
      codec::expect(raw(naming.info.machine) < tables.machines.size());
    stage_.machines = std::move(tables.machines);
    stage_.sources = std::move(tables.sources);
    stage_.lanes = std::move(tables.lanes);
    stage_.namings = std::move(tables.namings);
    // The passes that follow the import look threads up.
    for (const Stage::Naming& naming : stage_.namings)
      stage_.threads_[thread_key(naming.info.machine, naming.info.thread.tid)] = naming.info.thread;
    stage_.rejections_ = std::move(tables.rejections);
    stage_.rejected_ = tables.rejected;
    stage_.unreported_ = tables.unreported;
    stage_.wraps_ = tables.wraps;
    stage_.longest_wrap_ = tables.longest_wrap;
    stage_.cut_ = tables.cut;
    stage_.is_own_export = tables.is_own_export;
    for (const std::string& text : tables.warnings) stage_.warn_(text);
    stage_.clock.trace_id = tables.trace_id;
    stage_.clock.shifted_to_host = tables.shifted_to_host;
    if (!tables.has_rate) stage_.clock.rate.reset();
  }

  Stage& stage_;
  uint64_t records_left_;
  size_t lanes_used_ = 0;
};

void read_confined(Stage& stage, const Confinement& limits, uint64_t most_records,
                   const std::function<void(Stage&)>& importer) {
  StageRelay relay(stage, most_records);
  run_confined(
      limits, [&](const Send& send) { relay.send_all(importer, send); },
      [&](std::string_view bytes) { relay.receive(bytes); });
}

}  // namespace hvtrace::import
