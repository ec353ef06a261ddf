// One recording: the host's collector and any guests, merged into a sink in rounds.
#pragma once

#include <list>

#include "collector/collector.hpp"
#include "session/guest.hpp"
#include "session/vcpu_activity.hpp"

namespace hvtrace {

struct SessionOptions {
  wire::Start sources;
  MergeOptions merge;
  bool exact_sync = true;  // Use KVM's TSC offset where it can be read.
};

// start() and stop() run the loop; in between the caller does. A sink's errors come out of the loop.
class Session {
 public:
  Session(EventLoop& loop, const SessionOptions& options, Sink& sink,
          std::function<void(const std::string&)> warn);
  ~Session();

  // A guest added after start() joins when its agent answers.
  Guest& add_guest(const std::string& name, Dialer dial);
  void map_vcpu(const Guest& guest, uint32_t index, Tid thread, bool emulated);
  // Runs the loop until the guest's agent has answered and its clock is known. False after `patience`.
  bool await(Guest& guest, Nanos patience);

  // Returns once the host and every attached guest have confirmed. Throws Error, with the sink untouched.
  void start();
  // Collects the rest and finishes the sink.
  void stop();

  const std::string& socket_path() const { return collector_.socket_path(); }
  // On the trace's clock. The sink has had every ordered record before it.
  Nanos horizon() const;
  const Catalog& catalog() const { return engine_.catalog(); }

 private:
  void on_host_report(wire::Report report);
  void limit_kvm_events();
  void tick();
  void begin_round();
  void end_round_if_done();
  void end_round();

  EventLoop& loop_;
  SessionOptions options_;
  Sink& sink_;
  MergeEngine engine_;
  Guest::Context context_;
  VcpuActivity activity_;
  MachineFeed host_;
  Collector collector_;
  std::list<Guest> guests_;

  std::optional<wire::Started> host_started_;
  bool host_flushing_ = false;
  bool host_stopped_ = false;
  bool running_ = false;
  bool sampled_between_ = false;
  uint64_t round_ = 0;
  Nanos round_began_{};
  Nanos sink_flushed_{};
  EventLoop::Handle next_round_;
  EventLoop::Handle round_deadline_;  // Set while a round is open.
};

}  // namespace hvtrace
