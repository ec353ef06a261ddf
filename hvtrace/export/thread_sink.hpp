// The common part of formats that know only processes, threads and nested slices: Chrome JSON and FXT.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/output_file.hpp"
#include "export/rows.hpp"
#include "model/device_ids.hpp"
#include "model/flows.hpp"
#include "record/catalog.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Gives each record a thread to lie on. A machine's ids are raised by ten million times its number; CPUs,
// queues and markers get made-up threads, and so do spans that overlap without nesting and slices that nest
// very deep.
class ThreadSink : public Consumer {
 public:
  // Side events need no sorting: readers of both formats sort what they load.
  void consume(std::span<const Event> events) override;
  void flush() override;

 protected:
  struct Place {
    uint64_t pid;
    uint64_t tid;
  };
  enum class Flow : uint8_t { kNone, kStarts, kContinues };
  // A record as the format should write it. An end whose begin was not seen has become an instant.
  struct Item {
    const Event& event;
    const Schema& schema;
    EventKind kind;
    Place place;
    Flow flow = Flow::kNone;
    uint64_t flow_id = 0;
  };

  explicit ThreadSink(OutputFile file) : file_(std::move(file)) {}

  // These append to `out`.
  virtual void name_process(uint64_t pid, const std::string& name) = 0;
  virtual void name_thread(Place place, const std::string& name) = 0;
  virtual void add(const Item& item) = 0;

  const std::string& path() const { return file_.path(); }

  std::string out;

 private:
  struct Thread {
    Place place;
    std::string name;
    Rows rows{};
    uint64_t row_count = 1;
  };

  uint64_t process_of(const SourceInfo& source);
  Thread& thread_of(const Event& event);
  Rows::Id add_row(Thread& thread);
  Place place_span(Thread& thread, Nanos start, Nanos end);
  Place place_at_depth(Thread& thread, size_t depth);
  void add_end(Thread& thread, Item item);

  OutputFile file_;
  std::unordered_set<uint64_t> named_processes_;
  std::map<std::pair<uint64_t, uint64_t>, Thread> threads_;  // By pid, then tid or lane.
  uint64_t next_made_up_id_ = 2'000'000'000;
  SliceTracker<std::monostate> slices_{catalog(), kAnyDepth};  // On the threads of the output.
  FlowTracker flows_;
  DeviceIds devices_{catalog()};
};

}  // namespace hvtrace
