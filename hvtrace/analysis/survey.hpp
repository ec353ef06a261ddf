// The pass over a trace that makes the sums of a report.
#pragma once

#include "analysis/vcpu_summary.hpp"
#include "model/slices.hpp"
#include "record/sink.hpp"

namespace hvtrace::analysis {

struct SliceInfo {
  SchemaId schema{};
  LaneId lane{};
  Tid tid = kNoTid;
  Nanos start{};
  Nanos duration{};
  uint64_t flow = 0;
};

// A sink for a file that is replayed from `start` to `end`, with its side path woven in.
class Survey final : public Sink {
 public:
  Survey(const Catalog& whole, Nanos start, Nanos end) : vcpus(whole, catalog, start, end) {}
  void write(const SharedBatch& batch) override;
  void flush() override {}
  void finish() override { vcpus.finish(); }

  // At most a few of each name, so that one kind of slice does not hide the others.
  std::vector<SliceInfo> slowest() const;

  Catalog catalog;
  VcpuSummary vcpus;

 private:
  void add(const Event& event, const EventRole& role);
  void add_slice(const Event& event, Nanos duration);

  EventRoles roles_{catalog};
  EventRoles begin_roles_{catalog};
  SliceTracker<OwnedEvent> open_{catalog, kAnyDepth};
  std::vector<std::vector<SliceInfo>> slowest_;  // By schema, the longest first.
};

}  // namespace hvtrace::analysis
