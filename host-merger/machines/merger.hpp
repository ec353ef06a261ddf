// The host's collector and any guests, merged into a sink in rounds.
#pragma once

#include <list>

#include "collector/collector.hpp"
#include "collector/name_reaper.hpp"
#include "machines/guest.hpp"
#include "machines/vcpu_activity.hpp"

namespace hvtrace {

struct MergerOptions {
  MergeOptions merge;
  bool exact_sync = true;     // Use KVM's TSC offset where it can be read.
  std::string source_socket;  // Empty for a new one in the usual place.
};

// With a guest that does not confirm a request.
enum class Patience : uint8_t {
  kInsisting,  // Long, and then it is an error.
  kShort,      // It is a warning, so that one guest cannot keep the others from being recorded.
};

// What a machine is to record now, by its name. Nothing leaves a guest idle.
using Requests = std::function<std::optional<wire::Start>(const std::string& machine)>;

// start(), pause(), stop() and list() run the loop, so they are not for its callbacks; in between the caller
// runs it. A sink's errors come out of the loop.
class Merger {
 public:
  Merger(EventLoop& loop, const MergerOptions& options, Requests requests, Sink& sink);
  ~Merger();

  // A guest added after start() joins when its agent answers. Throws UsageError if the name is taken.
  Guest& add_guest(const std::string& name, Dialer dial);
  void remove_guest(const Guest& guest);
  void map_vcpu(const Guest& guest, uint32_t index, Tid thread, bool emulated);
  // Has each guest attach, or go idle, as the requests now say. start() does this too.
  void choose_guests();
  // Runs the loop until the guest's agent has answered and its clock is known. False after `patience`.
  bool await(Guest& guest, Nanos patience);

  // Starts, or changes what is recorded, with no gap. Returns once the host and each attached guest whose
  // request is new have confirmed. Throws Error, the first time with the sink untouched.
  void start(Patience patience = Patience::kInsisting);
  // Collects the rest, and leaves every source idle until the next start().
  void pause();
  // Collects the rest and finishes the sink.
  void stop();
  // After a pause, brings the horizon up to now.
  void wake();
  void set_max_delay(Nanos delay) { engine_.set_max_delay(delay); }
  // Of the host, if `guest` is null. Throws Error if the guest's agent does not answer.
  std::vector<wire::Listing> list(Guest* guest);

  const std::string& socket_path() const { return collector_.socket_path(); }
  // On the trace's clock. The sink has had every ordered record before it.
  Nanos horizon() const;
  const MergeEngine& engine() const { return engine_; }
  const Catalog& catalog() const { return engine_.catalog(); }
  std::list<Guest>& guests() { return guests_; }

  // After each round's records and ledgers have gone to the sink.
  std::function<void()> on_round = [] {};

 private:
  void on_host_report(wire::Report report);
  void limit_kvm_events();
  void start_guests(Patience patience);
  void start_host();
  void collect_rest();
  void tick();
  void begin_round();
  void end_round_if_done();
  void end_round();

  EventLoop& loop_;
  MergerOptions options_;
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

  std::optional<wire::Started> host_started_;
  Inventory host_inventory_{.complete = true};
  bool host_flushing_ = false;
  bool host_stopped_ = false;
  bool sampled_between_ = false;
  uint64_t round_ = 0;
  Nanos round_began_{};
  Nanos sink_flushed_{};
  EventLoop::Handle next_round_;      // Set while it runs.
  EventLoop::Handle round_deadline_;  // Set while a round is open.
};

}  // namespace hvtrace
