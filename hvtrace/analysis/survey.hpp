// The two passes over a trace that a report is made from.
#pragma once

#include <list>
#include <set>

#include "analysis/queue_summary.hpp"
#include "analysis/slice_split.hpp"
#include "analysis/vcpu_summary.hpp"
#include "model/slices.hpp"
#include "record/sink.hpp"

namespace hvtrace::analysis {

// A sink for a replayed file, whose side path is woven in.
class Pass : public Sink {
 public:
  void write(const SharedBatch& batch) override {
    catalog = batch->catalog;
    for (const std::span<const Event> events : {batch->side, batch->events}) {
      for (const Event& event : events) add(event, roles_.of(event));
    }
  }
  void flush() override {}

  Catalog catalog;

 private:
  virtual void add(const Event& event, const EventRole& role) = 0;

  EventRoles roles_{catalog};
};

// The first pass: sums, and which slices are the slowest.
class Survey final : public Pass {
 public:
  Survey(const Catalog& whole, Nanos end) : vcpus(whole, catalog, end) {}
  void finish() override { vcpus.finish(); }

  // At most a few of each name, so that one kind of slice does not hide the others.
  std::vector<SliceInfo> slowest() const;

  VcpuSummary vcpus;
  QueueSummary queues{catalog};
  std::set<MachineId> scheduled;  // Those with scheduler events.

 private:
  void add(const Event& event, const EventRole& role) override;
  void add_slice(const Event& event, Nanos duration);

  EventRoles begin_roles_{catalog};
  SliceTracker<OwnedEvent> open_{catalog};
  std::vector<std::vector<SliceInfo>> slowest_;  // By schema, the longest first.
};

// The second pass: what held up those slices.
class Inquiry final : public Pass {
 public:
  Inquiry(const Catalog& whole, const Survey& survey);
  void finish() override;

  std::list<SliceSplit> splits;

 private:
  void add(const Event& event, const EventRole& role) override;

  ThreadTracker threads_;
  VcpuTracker vcpus_;
};

}  // namespace hvtrace::analysis
