// Makes spans of the GPU work that kernels' events show.
#pragma once

#include <set>

#include "model/distribution.hpp"
#include "model/gpu_jobs.hpp"
#include "query/extension.hpp"

namespace hvtrace::query {

// Each GPU becomes a source with a ledger of its own. A span is known only at its end, so it is deferred. The
// kernel's events stay in the stream. A machine that has such sources already, as in a file that was recorded
// with them, gets no more.
class GpuJobSink final : public Sink {
 public:
  explicit GpuJobSink(Sink& next);

  // The output's.
  const Catalog& catalog() const { return stream_.catalog(); }

  void write(const SharedBatch& batch) override;
  void flush() override { stream_.out().flush(); }
  // The stream may go on afterwards, with no job open.
  void finish() override;

 private:
  // Past this, the median bound comes from a histogram.
  static constexpr size_t kMostExactErrors = 1024;

  struct Device {
    SourceStatus status;
    std::map<std::string, LaneId> queues{};
    Distribution errors{};
    bool changed = true;
  };

  Device& device_of(const GpuJob& job);
  LaneId lane_of(Device& device, const std::string& queue);
  SchemaId define(const Schema& schema);
  void add_span(const GpuJob& job);
  void add_loss(const GpuJob& job, std::string_view cause);
  void send_added(Ending ending);

  Catalog catalog_;  // The input's.
  Extension stream_;
  GpuJobTracker tracker_;
  std::set<MachineId> has_spans_;
  std::map<std::pair<MachineId, std::string>, Device> devices_;
  std::map<std::string, SchemaId> own_schemas_;  // By name.
  EventBuffer added_;
  SampleBudget budget_{kMostExactErrors};
};

}  // namespace hvtrace::query
