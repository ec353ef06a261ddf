// A whole trace in memory, in a form that is easy to ask questions of.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "record/catalog.hpp"
#include "record/sink.hpp"

namespace hvtrace::test {

struct Record {
  Nanos time{};
  Nanos error{};
  Nanos duration{};
  std::string machine;
  std::string source;
  std::string name;  // category:name
  EventKind kind{};
  Route route{};
  LaneId lane{};
  uint32_t cpu = 0;
  Pid pid = kNoPid;
  Tid tid = kNoTid;
  uint64_t flow = 0;
  std::map<std::string, int64_t> numbers;    // A float's bits.
  std::map<std::string, std::string> texts;  // Strings, bytes, and the names of symbolic values.

  Nanos end() const { return time + duration; }
};

class Trace final : public Sink {
 public:
  Trace() = default;
  // Reads a .hvt file.
  explicit Trace(const std::string& path);

  void write(const SharedBatch& batch) override {
    catalog = batch->catalog;
    write(batch->side);
    write(batch->events);
  }
  // For a test that fills it by hand.
  void define(const Definition& definition) { catalog.apply(definition); }
  void write(std::span<const Event> events);
  void flush() override {}
  void finish() override {}

  // By a pattern, as for -e.
  std::vector<Record> find(const std::string& pattern) const;
  std::vector<Record> find(const std::string& pattern, EventKind kind) const;
  // Of the first source that matches a glob over machine/name. Throws if there is none.
  const SourceStatus& status(const std::string& source) const;
  // Empty if the records are in order, and every ledger balances and agrees with them.
  std::string inconsistencies() const;

  Catalog catalog;
  std::vector<Record> records;
  bool complete = true;
};

}  // namespace hvtrace::test
