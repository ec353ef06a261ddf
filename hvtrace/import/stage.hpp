// Where an importer puts one input's records, in any order, until all inputs are read and can be aligned.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <unordered_map>

#include "import/draft.hpp"
#include "import/spool.hpp"
#include "import/writer_clock.hpp"
#include "record/definitions.hpp"
#include "record/markers.hpp"

namespace hvtrace::import {

// What a file says of its own clock.
struct FileClock {
  // trace-cmd's record of a guest.
  struct Guest {
    uint64_t trace_id = 0;
    std::string name;
    std::vector<Tid> vcpu_threads;

    static void members(auto& self, auto&& visit) { visit(self.trace_id, self.name, self.vcpu_threads); }
  };

  std::optional<Rate> rate = Rate{};  // Empty if it does not say.
  Nanos origin{};                     // The time at stamp 0.
  std::optional<Nanos> wall_clock{};  // Since 1970, at time 0.
  Nanos wall_clock_error = kNever;    // As in TraceInfo.
  std::optional<Stamp> start{};       // Of the recording, which may be before its first record.
  bool absolute = false;
  bool is_trace_time = false;  // Its format says that its times are on the merged trace's clock.

  uint64_t trace_id = 0;
  bool shifted_to_host = false;
  // Those of its guests that have one of these trace ids. It reads the file again.
  std::function<std::vector<Guest>(const std::vector<uint64_t>& trace_ids)> find_guests{};
};

// Its ids are its own, and dense. A source's first lane is for markers, and the first schemas are theirs.
class Stage {
 public:
  static constexpr size_t kMaxLanes = size_t{1} << 19;
  static constexpr size_t kMaxSources = size_t{1} << 17;
  // For schemas, and all names that an importer keeps.
  static constexpr size_t kMaxNamesBytes = size_t{512} << 20;

  struct Source {
    SourceInfo info;
    LaneId markers;
    // What the input says became of its records, apart from those that it holds.
    SourceStatus status{.ending = Ending::kStopped};

    static void members(auto& self, auto&& visit) { visit(self.info, self.markers, self.status); }
  };
  struct Naming {
    Stamp since;
    ThreadInfo info;

    static void members(auto& self, auto&& visit) { visit(self.since, self.info); }
  };

  Stage(InputOptions options, Warn warn);

  const InputOptions& options() const { return options_; }
  // The input's name goes in front.
  void warn(const std::string& text) const { warn_("'" + options_.path + "': " + text); }
  void warn_once(const std::string& text);

  // Of its stamps, by --rate or by the file. Empty if neither says.
  std::optional<Rate> rate() const { return options_.rate ? options_.rate : clock.rate; }
  // For an input whose times were converted from a counter. --rate and --bits describe that counter, so
  // together they only give the period of its wraps. Throws UsageError.
  void take_counter_as_period();

  // These find or add. Past a limit they throw Error.
  MachineId machine(std::string_view name = "host");
  SourceId source(MachineId machine, std::string_view name, SourceRole role, Pid pid = kNoPid);
  // `key` tells apart lanes with the same spec.
  LaneId lane(SourceId source, const LaneSpec& spec, int64_t key = 0);
  // These always add.
  SourceId add_source(SourceInfo info);
  SchemaId add_schema(Schema schema);
  void name_thread(MachineId machine, const ThreadName& thread, Stamp since = Stamp{-kNever.count()});
  // For an input that tells of a thread bit by bit: what `thread` leaves out stays as it was. Until a
  // thread is renamed, all that is learnt of it holds from the start.
  void learn_thread(MachineId machine, ThreadName thread, Stamp since);
  // As it was named last, or null.
  const ThreadName* thread(MachineId machine, Tid tid) const;
  MachineId machine_of(LaneId lane) const { return sources[raw(lanes[raw(lane)].source)].info.machine; }

  // For an importer's own tables: a new entry with so many bytes of text, or a name to keep under a key.
  // Both throw Error past kMaxNamesBytes.
  void count_name(size_t bytes);
  template <class Table, class Key>
  void set_name(Table& table, const Key& key, std::string_view name) {
    const auto [entry, is_new] = table.try_emplace(key);
    if (is_new || name.size() > entry->second.capacity()) count_name(name.size());
    entry->second = name;
  }

  // An Unwrapper has bridged so many ticks. seal() says how often that happened.
  void note_wrap(int64_t gap);

  void add(const Staged& record, std::span<const Word> payload);
  // These find the record's schema by themselves, or take its values.
  void add(Staged record, const Draft& draft);
  void add_values(const Staged& record, std::span<const Value> values);
  void mark(Marker marker, Stamp stamp, LaneId lane, std::initializer_list<Value> values);
  // A count of 0 says that it is not known.
  void lose(Stamp stamp, LaneId lane, uint64_t count, std::string_view cause);
  // For a loss that ended before the record at `next`. A marker would follow the records of its own time.
  void lose_before(Stamp next, LaneId lane, uint64_t count, std::string_view cause) {
    lose(Stamp{std::max(raw(next) - 1, -kNever.count())}, lane, count, cause);
  }
  // Counts a record as malformed. The first few are reported, with `where` they were: "line 12".
  void reject(const std::string& where, const std::string& why, uint64_t count = 1);

  // For an input that is already in order, in place of add(). It says what its blocks hold with expect(), and
  // names its threads as it is read, so it must forget their names when it starts again.
  void read_in_place(std::unique_ptr<SortedRecords> records) { in_place_ = std::move(records); }
  void expect(uint64_t records, Stamp first, Stamp last);
  void forget_thread_names();

  // Ends the adding. Throws Error if nothing could be read.
  void seal();

  // These need seal().
  SortedRecords& sorted() { return in_place_ ? *in_place_ : *spool_; }
  using Visit = std::function<void(const Event&)>;
  void for_each(const Visit& visit) { visit_all(sorted(), visit); }
  // Replaces the records by those that `visit`, which gets each in order, and then `finish` keep or add.
  void rewrite(const Visit& visit, const std::function<void()>& finish);
  void keep(const Event& record);
  // For an input that is read in place, before its last reading: `amend` may change each record, or return
  // false to leave it out.
  void amend_records(std::function<bool(Event&)> amend);
  bool is_read_in_place() const { return in_place_ != nullptr; }

  // Forgets all that was read, but not the options.
  void start_over();

  // For an input that is read in place these go by its index, which includes markers and the ends of spans.
  uint64_t records() const { return records_; }
  bool empty() const { return first_ > last_; }
  Stamp first() const { return first_; }
  Stamp last() const { return last_; }
  // Stands in for the name of an end that has none.
  static constexpr std::string_view kUnnamed = "(unnamed)";

  std::string format;
  FileClock clock;
  std::vector<MachineInfo> machines;
  std::vector<Source> sources;
  std::vector<LaneInfo> lanes;
  std::vector<Schema> schemas;
  std::vector<Naming> namings;  // In order of time, once sealed.
  std::vector<VcpuInfo> vcpus;
  bool is_own_export = false;         // It already has all that hvtrace derives from records.
  std::function<void()> on_progress;  // Called every few thousand records.

 private:
  friend class StageRelay;

  static void visit_all(SortedRecords& records, const Visit& visit);
  void report_wraps() const;
  void sort_namings();
  void add_marker(Staged record, const Draft& draft);
  SourceStatus& status_of(LaneId lane) { return sources[raw(lanes[raw(lane)].source)].status; }

  InputOptions options_;
  Warn warn_;
  std::set<std::string> warned_;
  std::unique_ptr<Spool> spool_ = std::make_unique<Spool>();
  std::function<void(const Staged&, std::span<const Word>)> relay_;  // If set, it stands in for the spool.
  std::unique_ptr<SortedRecords> in_place_;
  std::map<std::tuple<MachineId, Pid, std::string>, SourceId> sources_by_name_;
  std::map<std::tuple<SourceId, int64_t, LaneKind, uint32_t, std::string>, LaneId> lanes_by_spec_;
  std::unordered_map<std::string, SchemaId> schemas_by_key_;
  std::unordered_map<uint64_t, ThreadName> threads_;
  std::set<uint64_t> renamed_;  // Threads that have changed their name or their process.
  uint64_t wraps_ = 0;
  int64_t longest_wrap_ = 0;
  std::vector<Word> payload_;
  uint64_t records_ = 0;
  uint64_t rejected_ = 0;
  uint64_t unreported_ = 0;  // A part of those.
  std::vector<std::string> rejections_;
  uint64_t cut_ = 0;
  size_t names_bytes_ = 0;
  size_t thread_names_bytes_ = 0;  // A part of those.
  Stamp first_{kNever.count()};
  Stamp last_{-kNever.count()};
};

}  // namespace hvtrace::import
