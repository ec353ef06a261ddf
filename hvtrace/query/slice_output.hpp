// The stream that a SliceSink writes: its input's, with records and schemas added and taken away, and ledgers
// that still balance.
#pragma once

#include <deque>
#include <map>

#include "record/batch_builder.hpp"

namespace hvtrace::query {

// A span belongs at its begin, but is known only at its end. So a place is reserved for it, and batches with
// such places are held back, within a limit. A span whose place has gone by takes the side path.
class SliceOutput {
 public:
  struct Place {
    uint64_t batch = UINT64_MAX;  // Counted from the stream's start.
    size_t index = 0;
  };

  SliceOutput(Sink& next, size_t hold_bytes) : out_(next), hold_bytes_(hold_bytes) { out_.allow_reuse(); }

  // The id of a schema that the slices need. Equal ones share it.
  SchemaId define(const Schema& schema);
  const Schema& schema(SchemaId id) const { return out_.catalog().schema(id); }

  // Each batch of the input is begun, has each of its records passed or dropped, and is ended. The schemas
  // for which `hides` is true are left out, and none of their records may be passed.
  void begin_batch(const SharedBatch& batch, const std::function<bool(const Schema&)>& hides);
  // Whether the records that follow are on the side path.
  void set_side(bool side) { side_ = side; }
  void end_batch();

  void pass(Event event) {
    event.schema = ids_[raw(event.schema)];
    if (side_) return current_->side.push(event);
    current_->events.push_back(event);
  }
  // A record that has served its purpose counts as not produced, and another as filtered.
  void drop(const Event& event, bool served);
  // `event` gives all but the payload.
  void add(const Event& event, std::span<const Value> values);

  // Each place must be filled or given up, unless the stream is finished first.
  Place reserve();
  void fill(const Place& place, Event event, std::span<const Value> values);
  void give_up(const Place& place);

  void flush() { out_.flush(); }
  void finish();

 private:
  // What is added to the counts of a ledger.
  struct Change {
    int64_t written = 0;
    int64_t filtered = 0;
    int64_t late = 0;
    int64_t deferred = 0;

    bool operator==(const Change&) const = default;
  };
  struct Account {
    SourceStatus status;  // The input's.
    Change change{};
    Change sent{};
  };
  struct Held {
    SharedBatch from;
    bool defined = false;
    std::vector<Event> events{};
    std::vector<Word> words{};                     // The payloads of the added events,
    std::vector<std::pair<size_t, size_t>> own{};  // and for each its index and its first word.
    EventBuffer side{};
    std::map<SourceId, Change> changes{};
    size_t reserved = 0;
    size_t open = 0;  // Places that are neither filled nor given up.
    size_t bytes = 0;
  };

  static Change& book(Held& held, const Event& event, int64_t records);
  static void put(Held& held, size_t index, Event event, std::span<const Value> values);
  Held* holder_of(const Place& place);
  void pass_definition(const Definition& definition);
  void send_status(Account& account);
  void release();

  BatchBuilder out_;
  size_t hold_bytes_;
  std::vector<SchemaId> ids_;                   // By the input's.
  std::multimap<std::string, SchemaId> added_;  // By name.
  std::vector<Account> accounts_;               // By source.
  std::deque<std::shared_ptr<Held>> held_;
  Held* current_ = nullptr;
  uint64_t released_ = 0;
  size_t held_bytes_ = 0;
  bool side_ = false;
};

}  // namespace hvtrace::query
