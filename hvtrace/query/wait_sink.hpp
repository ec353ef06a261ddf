// Makes spans of the waits that the model finds in plain events, for an expression that names them.
#pragma once

#include "model/block_stream.hpp"
#include "model/vcpu_states.hpp"
#include "query/expression.hpp"
#include "query/extension.hpp"

namespace hvtrace::query {

// A vCPU could run, and its host did not let it: for other threads, or for a quota.
inline constexpr std::string_view kVcpuWaitEvent = "vcpu:wait";
inline constexpr std::string_view kBlockRequestEvent = "block:request";

struct WaitKinds {
  // Takes in those that the condition compares `name` with.
  void add(const Expression& condition);
  // Takes in the kind of this name. False if there is none.
  bool add_named(std::string_view name);
  bool any() const { return vcpus || requests; }
  // The events that they are made of.
  std::vector<std::string> patterns() const;
  std::vector<Schema> schemas() const;

  bool vcpus = false;
  bool requests = false;
};

// Whether a WaitSink made the event.
bool is_wait(const Catalog& catalog, const Event& event);

// A span is known only at its end, so it is deferred. Nothing stores these spans, so their sources have empty
// ledgers.
class WaitSink final : public Sink {
 public:
  WaitSink(WaitKinds kinds, Sink& next);

  void write(const SharedBatch& batch) override;
  void flush() override { stream_.out().flush(); }
  // The stream may go on afterwards.
  void finish() override;

  // As in Extension.
  Event renumbered(const Event& event) const { return stream_.renumbered(event); }
  // Visits each wait that has not ended, as a span of the length that it is known to have reached.
  void for_each_open(const std::function<void(const Event&)>& visit);

 private:
  struct VcpuWait {
    Nanos start{};
    Nanos end{};
    Nanos throttled{};
  };

  void take(std::span<const Event> events);
  void add_interval(const VcpuInterval& interval);
  void add_span(EventBuffer& spans, const CpuKey& vcpu, const VcpuWait& wait);
  void add_span(EventBuffer& spans, MachineId machine, const BlockRequest& request, Nanos error);
  void send();

  WaitKinds kinds_;
  Catalog catalog_;  // The input's.
  Extension stream_;
  EventRoles roles_{catalog_};
  VcpuTracker vcpus_;
  BlockStream requests_;
  std::map<CpuKey, VcpuWait> waits_;
  std::vector<Nanos> heard_;       // The time of each machine's latest record.
  std::vector<LaneId> lanes_;      // By machine.
  std::vector<SchemaId> schemas_;  // As in WaitKinds::schemas().
  EventBuffer ended_;
};

}  // namespace hvtrace::query
