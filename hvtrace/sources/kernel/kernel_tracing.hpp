// One recording of this machine's tracepoints: a source with a lane for each CPU.
#pragma once

#include <array>
#include <atomic>

#include "sources/kernel/cpus.hpp"
#include "sources/kernel/event_buffers.hpp"
#include "sources/kernel/kernel_config.hpp"
#include "sources/kernel/probe.hpp"
#include "sources/kernel/step_queue.hpp"
#include "sources/kernel/tracepoint_reader.hpp"
#include "sources/source.hpp"

namespace hvtrace {

// Most recordings use one tracefs instance. Two things hold for a whole instance, and so take further ones:
// - the list of pids, which the scheduler's events must pass. What is enabled while processes are chosen goes
//   to a "narrow" instance;
// - the wiping, with no count, of every buffer in which a probe was enabled when that probe is removed.
// A tracepoint never moves, since it could then be missed or doubled. The reader leaves out other processes'
// events from any instance.
//
// Settings are written in steps of a StepQueue. While it is not empty, the loop uses only the reader and the
// devices outside those steps, and the slow steps use neither.
class KernelTracing {
 public:
  using Warnings = Source::Warnings;

  // It records nothing yet. Throws Error if the kernel cannot be traced.
  KernelTracing(const std::string& tracefs, const KernelConfig& config, SourceContext& context,
                StepQueue& steps);

  // Begins to enable what `config` wants, and nothing else. No step may be under way. Throws Error, and then
  // changes nothing. A later failure is a warning in the context.
  void change(const KernelConfig& config);
  bool changing() const { return changing_; }
  // Begins to update the filters that name the context's threads and processes.
  void follow_context();
  // Gives a lane to each CPU that has come online. Returns whether pipes() may have changed.
  bool follow_cpus();
  // Blocks until no step is left.
  void complete_steps();

  std::vector<int> pipes() const { return reader_.pipes(); }
  // The size of the smallest buffer.
  size_t buffer_pages() const { return buffer_pages_; }
  // Reports what the buffers hold. Returns the most pages that one of them had.
  size_t drain();
  // `now` was read before the call.
  void flush(Nanos now);
  // Makes no more records.
  void pause();
  // Reports what is left, and the source's end.
  void finish();

 private:
  using Probes = std::vector<std::shared_ptr<Probe>>;
  using Devices = std::vector<std::shared_ptr<DeviceTap>>;
  static constexpr size_t kGroups = 4;
  struct Event {
    std::string name{};                              // "category:name".
    std::shared_ptr<const Tracepoint> tracepoint{};  // Null in a plan, until its format has been read.
    TracepointReader::Use use{};
    EventBuffers::Setting setting{};
    bool narrow = false;
    bool probe = false;

    size_t group() const { return (narrow ? 1U : 0U) + (probe ? 2U : 0U); }
    bool needed_whole() const { return TracepointReader::names_threads(name) || use.device != nullptr; }
  };
  using Events = std::map<std::string, Event>;  // By "subsystem:name" in tracefs.
  struct Plan {
    KernelConfig config;
    Probes probes{};
    Events events{};
    Devices devices{};
    // Both are empty unless a tracepoint gains a stack.
    std::optional<StackLayout> stack_layout{};
    std::optional<StackNames> stack_names{};
  };

  // These may throw, and change nothing that is being recorded.
  Probes plan_probes(const KernelConfig& config) const;
  Events plan_events(const KernelConfig& config, const Probes& probes, Warnings& warnings) const;
  Devices plan_devices(const KernelConfig& config, const Probes& probes, Events& events) const;
  void plan_groups(const KernelConfig& config, Events& events) const;
  void make_room(const Events& events, size_t buffer_bytes, const std::vector<uint32_t>& cpus,
                 Warnings& warnings);
  // With `also_offline`, for the offline CPUs whose buffers have entries too.
  void open_lanes(bool also_offline);
  Event& planned(Events& events, const std::string& place, const std::string& name) const;
  void read_format(const std::string& place, Event& event) const;
  std::string format_of(const std::string& place) const;

  // These complete a plan, in a slow step. What they cannot do is a warning.
  void read_formats(Events& events, Warnings& warnings) const;
  void plan_stacks(Plan& plan, Warnings& warnings) const;
  void plan_settings(const KernelConfig& config, Events& events, Warnings& warnings) const;

  void switch_probes(Probes probes);
  void wind_down(const Events& next_events);
  void switch_to(Plan& plan);
  EventBuffers::Setting setting_of(const Event& event) const;
  void share_filters();
  void apply_all();
  void apply(const std::string& place, const Event& event);
  void filter_in_reader();
  void compose_filters();

  // The order of destruction matters: open files keep an instance alive, and an instance its probes.
  std::string tracefs_;
  Probes probes_;
  Probes retired_;  // Disabled, until they can be removed at no cost to others.
  std::array<EventBuffers, kGroups> groups_;
  SourceContext& context_;
  StepQueue& steps_;
  LocalSourceId id_;
  Devices devices_;
  TracepointReader reader_;

  OnlineCpus online_;
  bool lanes_missing_ = false;  // An online CPU may have none.

  Events events_;
  std::string kvm_filter_;
  size_t buffer_pages_ = 0;
  bool begun_ = false;
  Nanos previous_flush_{};
  bool changing_ = false;
  Warnings problems_;  // What the steps of this change have met.

  std::vector<Pid> chosen_processes_;
  bool hides_own_calls_ = false;
  std::string own_filter_;
  Nanos filters_composed_at_{};
  bool renewal_queued_ = false;
  // The loop is waiting, so the filters of up to 700 system calls are not worth their grace periods.
  std::atomic<bool> hurried_ = false;
};

}  // namespace hvtrace
