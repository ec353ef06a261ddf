// This machine's tracepoints as a source, with a lane for each CPU.
#pragma once

#include "sources/kernel/event_buffers.hpp"
#include "sources/kernel/kernel_config.hpp"
#include "sources/kernel/probe.hpp"
#include "sources/kernel/tracepoint_reader.hpp"

namespace hvtrace {

// Most recordings use one tracefs instance. Two things hold for a whole instance, and so take further ones:
// - the list of pids, which the scheduler's events must pass. What is enabled while processes are chosen goes
//   to a "narrow" instance;
// - the wiping, with no count, of every buffer in which a probe was enabled when that probe is removed.
// A tracepoint never moves, since it could then be missed or doubled. The reader leaves out other processes'
// events from any instance.
class KernelSource {
 public:
  using NextId = std::function<LocalSourceId()>;
  using Warnings = std::vector<std::string>;

  // Makes `source` record what `request` wants from now on, and nothing else. It is null while no tracepoint
  // is wanted, or, with a warning, if the kernel cannot be traced. Throws Error, and then changes nothing.
  // `report` must outlive the source.
  static void follow(std::unique_ptr<KernelSource>& source, const wire::Start& request, size_t buffer_bytes,
                     const NextId& next_id, const Reporter& report, Warnings& warnings);
  static wire::Listing list();

  KernelSource(const std::string& tracefs, const std::vector<uint32_t>& cpus, size_t buffer_bytes,
               NextId next_id, const Reporter& report);

  void limit_kvm_events(const std::optional<std::vector<Tid>>& threads);
  // After follow(): makes records from now on.
  void begin();

  // Both return whether a buffer was filling fast. poll() drains only if that is due.
  bool drain();
  bool poll();
  // `now` was read before the call.
  void flush(Nanos now);
  // Makes no more records.
  void pause();
  // Reports what is left, and the source's end.
  void finish();

 private:
  using Probes = std::vector<std::shared_ptr<Probe>>;
  using Devices = std::vector<std::shared_ptr<DeviceTap>>;
  struct Event {
    std::shared_ptr<const Tracepoint> tracepoint;
    TracepointReader::Use use{};
    EventBuffers::Setting setting{};
    bool for_our_vms = false;  // Of KVM, and only in the default set.
    bool narrow = false;
    bool probe = false;

    size_t group() const { return (narrow ? 1U : 0U) + (probe ? 2U : 0U); }
  };
  using Events = std::map<std::string, Event>;  // By "subsystem:name" in tracefs.

  void change(const KernelConfig& config, size_t buffer_bytes, Warnings& warnings);
  // These may throw, and change nothing that is being recorded.
  Probes plan_probes(const KernelConfig& config) const;
  Events plan_events(const KernelConfig& config, const Probes& probes, Warnings& warnings) const;
  Devices plan_devices(const KernelConfig& config, const Probes& probes, Events& events) const;
  void plan_settings(const KernelConfig& config, Events& events, Warnings& warnings) const;
  void load_stack_names(const Events& events, Warnings& warnings);
  void make_room(const Events& events, size_t buffer_bytes, const std::vector<uint32_t>& cpus,
                 Warnings& warnings);

  Event& planned(Events& events, const std::string& place, const std::string& name) const;
  void switch_probes(Probes probes);
  void switch_events(Events events, Probes probes, Warnings& warnings);
  void apply(const std::string& place, const Event& event);
  std::string format_of(const std::string& place) const;

  // Each goes before the one above it: open files keep an instance, and an instance its probes.
  std::string tracefs_;
  Probes probes_;
  Probes retired_;  // Disabled, until they can be removed at no cost to others.
  std::array<EventBuffers, 4> groups_;
  NextId next_id_;
  LocalSourceId id_;
  const Reporter& report_;
  Devices devices_;
  TracepointReader reader_;

  Events events_;
  std::string kvm_filter_;
  size_t buffer_pages_ = 0;
  bool begun_ = false;
  Nanos previous_flush_{};
  Nanos next_poll_{};
};

}  // namespace hvtrace
