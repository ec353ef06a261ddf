// One guest's part in a recording: attaching to its agent, rounds, clock samples, and coming and going.
#pragma once

#include "machines/agent_link.hpp"
#include "machines/guest_clock.hpp"
#include "machines/inventory.hpp"
#include "machines/machine_feed.hpp"
#include "wire/requests.hpp"

namespace hvtrace {

class Guest final : private AgentLink::Listener {
 public:
  // What a guest needs of the recording that it is in.
  struct Context {
    EventLoop& loop;
    MergeEngine& engine;
    Allowances& allowances;
    std::function<void()> on_round_done;
    bool exact_sync = true;
    bool precise_sync = false;  // Whether any session has asked for the densest sampling.
    size_t attached = 1;  // How many guests are, as of the last round.
  };

  // Starts to look for the agent. It is idle until want(): linked, with no clock samples and no sources.
  Guest(Context& context, MachineId machine, Dialer dial);

  const std::string& name() const { return name_; }
  MachineId machine() const { return machine_; }
  AgentLink& link() { return link_; }
  // Why its agent refused to record, if it did.
  const std::string& refusal() const { return refusal_; }

  bool synchronized() const { return phase_ >= Phase::kReady && phase_ <= Phase::kRecording; }
  bool recording() const { return phase_ == Phase::kRecording; }
  // Whether it is recording, and has answered the latest request.
  bool confirmed() const { return recording() && answered_ == request_.serial; }
  bool idle() const { return idle_; }
  bool attached() const { return feed_.has_value(); }
  // Whether it has owed an answer for several rounds.
  bool is_silent() const;
  // Whether an answer in the present round can still be expected soon.
  bool in_round() const { return attached() && !paused_ && (flush_.has_value() || pings_left_ > 0); }

  // From here on, every agent that answers is attached.
  void want();
  // And asked to record this. Returns whether that is news.
  bool start(wire::Start request);
  void flush(uint64_t round);
  // Takes more clock samples, between rounds.
  void sample_clock();
  // It goes idle, and is no longer attached once the agent has delivered the rest.
  void stop();
  // The answer fills inventory().
  void list();
  Inventory& inventory() { return inventory_; }
  // Gives up on what the agent has not delivered.
  void detach(Ending ending, std::string_view cause);

  // What the hypervisor says. A guest that is saved to a file counts as paused.
  void paused(Nanos when);
  void resumed();
  // It was shut down, killed or reset. The next agent that answers is a new one.
  void gone(const std::string& cause);
  ClockFacts& clock_facts() { return facts_; }
  bool is_paused() const { return paused_; }

 private:
  enum class Phase : uint8_t {
    kAbsent,
    kSynchronizing,
    kReady,
    kStarting,
    kRecording,
    kStopping,
    kLastSamples
  };
  struct Exchange {
    uint64_t number;
    Nanos sent;
  };

  void on_greeting(const wire::Greeting& greeting, bool resumed) override;
  void on_report(wire::Report& report, Nanos arrival) override;
  void on_broken(Ending ending, const std::string& cause) override;

  void on_started(const wire::Started& started);
  void on_flushed(const wire::Flushed& flushed, Nanos arrival);
  void on_pong(const wire::Pong& pong, Nanos arrival);
  void begin_burst();
  void ping();
  void end_burst();
  void send_request();

  Context& context_;
  std::string name_;
  MachineId machine_;
  wire::Start request_;
  uint64_t answered_ = 0;  // A serial number.
  Phase phase_ = Phase::kAbsent;
  bool idle_ = true;
  bool requested_ = false;
  bool left_by_itself_ = false;
  bool rejoined_ = false;  // Nobody waits for this agent's answer, so a refusal is a warning.
  bool paused_ = false;
  std::string refusal_;
  Inventory inventory_{.complete = true};
  std::optional<MachineFeed> feed_;
  std::optional<Exchange> flush_;
  uint64_t ping_number_ = 0;
  CycleReading ping_sent_;
  uint64_t burst_first_ = 0;
  Nanos burst_began_{};
  bool burst_prolonged_ = false;
  int pings_left_ = 0;
  int warnings_left_ = 0;
  ClockFacts facts_;
  std::optional<GuestClock> clock_;
  AgentLink link_;
};

}  // namespace hvtrace
