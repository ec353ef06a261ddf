// Counts, from a live stream, what happens to each VM. docs/metrics.md has the series.
#pragma once

#include <array>

#include "metrics/exposition.hpp"
#include "metrics/thief_series.hpp"
#include "model/block_stream.hpp"
#include "model/vcpu_shares.hpp"
#include "record/sink.hpp"

namespace hvtrace::metrics {

// Its memory and its series are bounded, however long it runs. A VM that shows no sign of life for five
// minutes is forgotten.
class VmMetrics final : public Sink {
 public:
  // The events that it needs.
  static std::vector<std::string> patterns();

  VmMetrics();

  void write(const SharedBatch& batch) override;
  void flush() override {}
  void finish() override { vcpus_.finish(); }

  // It also ends the period over which the clocks' bounds are taken.
  void expose(Exposition& out);
  bool knows(const std::string& vm) const;

 private:
  static constexpr std::array<Nanos, 13> kLatencyLimits{250us, 1ms,   2500us, 5ms, 10ms,   25ms, 50ms,
                                                        100ms, 250ms, 500ms,  1s,  2500ms, 10s};

  struct Latencies {
    void add(Nanos latency);

    std::array<uint64_t, kLatencyLimits.size() + 1> counts{};
    Nanos sum{};
  };
  struct Exits {
    uint64_t count = 0;
    Nanos time{};
  };
  struct Vm {
    Nanos seen{};
    std::map<uint32_t, std::array<Nanos, kVcpuStates>> vcpus{};
    ThiefSeries thieves{};
    std::map<std::string, Exits, std::less<>> exits{};
    Latencies in_guest{};
    Latencies on_host{};
    std::optional<Nanos> bound{};  // The widest of this period.
    uint64_t breaks = 0;
    uint64_t lost = 0;
  };

  Vm& vm_seen(MachineId machine);
  void take(std::span<const Event> events);
  void add_share(const VcpuShare& share);
  void add_request(MachineId machine, const BlockRequest& request);
  ThiefSeries::Key key_of(const VcpuShare& share) const;
  static void expose_latencies(Exposition& out, const std::string& vm, const char* side,
                               const Latencies& latencies);
  static void expose_vm(Exposition& out, const std::string& name, Vm& vm);

  Catalog catalog_;
  EventRoles roles_{catalog_};
  VcpuShares vcpus_;
  BlockStream requests_;
  std::map<MachineId, Vm> vms_;
  uint64_t lost_on_host_ = 0;
  Nanos horizon_ = -kNever;
};

}  // namespace hvtrace::metrics
