// One session's part of the recorder's merged stream, as a trace of its own: with its own ids and ledgers,
// and with no sign of the machines, sources or threads that it may not see.
#pragma once

#include <array>
#include <deque>
#include <map>

#include "base/uninitialized.hpp"
#include "record/batch_builder.hpp"
#include "record/markers.hpp"
#include "recorder/session_filter.hpp"

namespace hvtrace {

// How much more the session's reader can take.
enum class Room : uint8_t {
  kPlenty,
  kTight,  // The sources that send most lose records, so that the others need not.
  kNone,
};

// An event that only other sessions have enabled counts as not produced. Buffers are shared, so a loss in
// one counts for every session that has its source.
class View {
 public:
  explicit View(Sink& out) : out_(out) {}

  bool running() const { return !periods_.empty(); }
  const SessionFilter& filter() const { return periods_.back().filter; }
  const Ledger& total() const { return total_; }

  // The first run defines the trace. Later ones go on in it, after a gap. `all` is the catalog of the
  // merger's last batch, whose ids are reused.
  void begin(SessionFilter filter, bool drop_late, const TraceInfo& trace, const Catalog& all);
  // For records from `now` on.
  void change(SessionFilter filter, Nanos now);
  // Takes in the machines that the filter has come to show.
  void refresh();
  // What the sources of a machine that is `silent` still hold cannot be known. Finishes the sink.
  void end(Nanos horizon, const std::vector<std::string>& silent);

  // Takes each of the merger's batches while it runs. Records that find no room count as lost.
  void write(const SharedBatch& batch, Room room);
  // Ends a round. With any room, marks what was lost for want of it, and sends the ledgers that have changed,
  // with the horizon.
  void settle(Nanos horizon, Room room);

 private:
  struct Period {
    Nanos from;
    SessionFilter filter;
  };
  // A source of the session's trace. It stands for one of the merger's, or is a pool of many: of the
  // programs past a limit, or of the stand-ins for one kind of refusal.
  struct Account {
    SourceStatus status;
    LaneId marker_lane;
    bool pooled = false;
    uint64_t unmarked_loss = 0;
    uint64_t recent_words = 0;  // Halves with each round.
    bool changed = false;
  };
  struct Source {
    std::optional<SourceId> account;
    Ledger seen{};         // The merger's ledger, as far as it has been booked.
    int64_t lost_due = 0;  // What that ledger has as lost, less the markers that have come by.
  };
  struct Lane {
    std::optional<LaneId> id;
    std::vector<LaneId>* spares = nullptr;  // Where `id` goes when the lane ends, if its account is pooled.
    // The thread whose name was last looked up, and `renames_` at that time.
    std::pair<Tid, uint64_t> named{kNoTid, 0};
  };

  // How an ordered record was passed on, and how many like it have followed and are yet to be booked. With
  // the catalog and the filter fixed, as they are for one batch, its lane, schema and thread decide its fate.
  struct Shortcut {
    static uint64_t key_of(const Event& event) { return raw(event.lane) | uint64_t{raw(event.schema)} << 32; }
    bool fits(const Event& event) const {
      return lane_and_schema == key_of(event) && tid == event.tid && event.route == Route::kOrdered;
    }

    uint64_t lane_and_schema = UINT64_MAX;
    Tid tid{};
    SourceId account{};
    LaneId own_lane{};
    SchemaId own_schema{};
    uint32_t records = 0;
    uint32_t payload_words = 0;
  };
  static constexpr size_t kShortcuts = 512;

  std::optional<Event> judge(const Event& event, bool side, Room room);
  void book(Shortcut& shortcut);
  static const Event* follow(Shortcut& shortcut, std::span<const Event> events, Event*& copy);
  std::span<const Event> choose_quickly(std::span<const Event> events);
  void define_lane(const LaneInfo& lane);
  void define(const Definition& definition, Room room);
  std::span<const Event> choose(std::span<const Event> events, bool side, Room room);
  void define_machine(MachineInfo machine);
  void define_vcpu(VcpuInfo vcpu);
  bool has_all_threads() const;
  MachineId introduce(const MachineInfo& machine);
  void introduce(const SourceInfo& source, const SourceStatus& status);
  bool shows(const SourceInfo& source);
  SourceId pool_for(MachineId machine, const std::string& name);
  bool has_common_name(const SourceInfo& info) const;
  SourceId open_account(SourceInfo info, bool pooled);
  LaneId add_lane(SourceId source, const LaneSpec& spec);
  void introduce(const LaneInfo& lane, const Account& account);
  static void retire(Lane& lane);
  SchemaId introduce(SchemaId schema);
  void name_thread_of(const Event& event, const SourceInfo& source);
  void define_thread(const ThreadInfo& info);
  void take_status(const SourceStatus& status);
  void take_loss(SourceId source, uint64_t count);
  Account& touch(SourceId account);
  void book(Account& account, uint64_t Ledger::*fate, uint64_t count);
  bool passes(const SourceInfo& source, const Event& event, bool side);
  void mark(Marker marker, const Account& account, Nanos time, std::initializer_list<Value> values);

  Catalog all_;
  BatchBuilder out_;
  std::deque<Period> periods_;
  bool drop_late_ = false;

  // By the merger's ids.
  std::map<MachineId, MachineId> machines_;
  std::vector<Source> sources_;
  std::vector<Lane> lanes_;
  std::vector<std::optional<SchemaId>> schemas_;
  std::unordered_map<uint64_t, ThreadName> named_;
  std::map<std::pair<MachineId, std::string>, SourceId> pools_;  // By name.
  std::map<std::pair<MachineId, std::string>, uint32_t> ended_;  // Programs that had an account, by name.
  std::map<std::pair<SourceId, LaneKind>, std::vector<LaneId>> spare_lanes_;  // Of pooled accounts.
  std::vector<MachineId> with_threads_;                                       // In this run.

  std::vector<Account> accounts_;
  std::vector<SourceId> changed_;
  uint64_t renames_ = 0;
  uint32_t lane_count_ = 0;
  uint32_t schema_count_ = 0;
  uint64_t heavy_words_ = 0;  // An account with more recent words sends most.
  Ledger total_;
  UninitializedVector<Event> chosen_;
  std::array<Shortcut, kShortcuts> shortcuts_;
  std::vector<Shortcut*> used_shortcuts_;
};

}  // namespace hvtrace
