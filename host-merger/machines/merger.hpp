// Merges the host's collector and any guests into one stream, in rounds.
#pragma once

#include <list>

#include "base/turns.hpp"
#include "collector/collector.hpp"
#include "collector/name_reaper.hpp"
#include "machines/guest.hpp"
#include "machines/vcpu_activity.hpp"

namespace hvtrace {

struct MergerOptions {
  MergeOptions merge;          // It must reuse ids, since allowances are given back.
  size_t allowance_bytes = 0;  // See Allowances.
  bool exact_sync = true;      // Use KVM's TSC offset where it can be read.
  std::string source_socket;   // Empty for a new one in the usual place.
};

// What a machine is to record now, by its name. Nothing leaves a guest idle.
using Requests = std::function<std::optional<wire::Start>(const std::string& machine)>;

// It begins paused: programs and agents are connected, but nothing is recorded and no round runs. To record,
// call wake(), ask_guests() and start_host(). The last two also change what is recorded, with no gap.
class Merger {
 public:
  Merger(EventLoop& loop, const MergerOptions& options, Requests requests, Sink& sink);
  ~Merger();

  // A guest that is added while rounds run joins when its agent answers. Throws UsageError if the name is
  // taken.
  Guest& add_guest(const std::string& name, Dialer dial);
  void remove_guest(const Guest& guest);
  void identify(const Guest& guest, const std::string& uuid) {
    engine_.identify_machine(guest.machine(), uuid);
  }
  void map_vcpu(const Guest& guest, uint32_t index, Tid thread, bool emulated, Nanos from = -kNever);
  FactSource& facts() { return collector_.facts(); }

  // Ends a pause, and brings the horizon up to now.
  void wake();
  // Has each guest attach and measure its clock, or go idle, as the requests now say.
  void choose_guests();
  // The same, and sends each guest its request if that has changed.
  void ask_guests();
  // Gives the host's collector its request, and has rounds run. Throws Error, and then the collector goes on
  // as before. One call at a time.
  Task<> start_host();
  // Collects the rest, and leaves every source idle. Nothing may be started meanwhile.
  Task<> pause();

  void set_max_delay(Nanos delay) { engine_.set_max_delay(delay); }
  // With one, rounds come that seldom, which costs a guest less, and widens its bounds.
  void set_slow_period(std::optional<Nanos> period);
  bool is_unhurried() const { return slow_period_.has_value(); }
  void set_precise_sync(bool precise) { context_.precise_sync = precise; }
  void set_own_processes(std::vector<Pid> processes) { collector_.set_own_processes(std::move(processes)); }
  // What a machine can record. Throws Error if a guest's agent does not answer.
  Task<std::vector<wire::Listing>> list(std::string machine, std::string file = {});

  const std::string& socket_path() const { return collector_.socket_path(); }
  // On the host's continuous clock. The sink has had every ordered record before it.
  Nanos horizon() const { return engine_.horizon(); }
  const MergeEngine& engine() const { return engine_; }
  const Catalog& catalog() const { return engine_.catalog(); }
  std::list<Guest>& guests() { return guests_; }
  // Null if there is none of that name.
  Guest* find_guest(const std::string& name);

  // Called after each round's records and ledgers have gone to the sink.
  std::function<void()> on_round = [] {};
  // While this holds, no round begins, and records wait in their sources' buffers.
  std::function<bool()> sink_is_behind = [] { return false; };

 private:
  void on_host_report(wire::Report report);
  void limit_kvm_events();
  Task<> collect_rest();

  Nanos tick_period() const;
  Nanos round_period() const;
  void tick();
  void begin_round();
  void end_round_if_done();
  void end_round();

  EventLoop& loop_;
  Requests requests_;
  Sink& sink_;
  MergeEngine engine_;
  Allowances allowances_;
  Guest::Context context_;
  VcpuActivity activity_;
  NameReaper reaper_;
  std::optional<MachineFeed> host_;  // Empty during a pause.
  Collector collector_;
  std::list<Guest> guests_;

  uint64_t host_serial_ = 0;
  wire::Started host_started_;  // The latest answer.
  Inventory host_inventory_{.complete = true};
  Turns listing_{loop_};
  bool host_flushing_ = false;
  bool host_stopped_ = false;
  std::optional<Nanos> slow_period_;
  bool sampled_between_ = false;
  uint64_t round_ = 0;
  Nanos round_began_{};
  Nanos sink_flushed_{};
  EventLoop::Handle next_round_;      // Set while rounds run.
  EventLoop::Handle round_deadline_;  // Set while a round is open.
};

}  // namespace hvtrace
