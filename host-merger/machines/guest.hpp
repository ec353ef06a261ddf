// One guest's part in a recording: attaching to its agent, rounds, and coming and going.
#pragma once

#include <set>

#include "machines/clock_sampler.hpp"
#include "machines/inventory.hpp"
#include "machines/machine_feed.hpp"
#include "wire/requests.hpp"

namespace hvtrace {

// A guest's state has three independent parts. Its demand is what the recording wants of it: want(), start()
// and stop() set that. The hypervisor says whether it is paused. Its phase is how far the agent has come:
//
//                   an agent answers,                 the first burst
//                   and there is a demand             of pings ends
//      kAbsent ───────────────────► kSynchronizing ───────────────► kReady
//         ▲                                                           │ start(), now or earlier
//         │                                                           ▼
//         │                                        ┌───────────── kStarting
//         │                                        │ stop()           │ Started
//         │ a last burst             Stopped       ▼        stop()    ▼
//         ├───────────── kLastSamples ◄──────── kStopping ◄────── kRecording
//         │
//         │ a last burst             Stopped, which nobody asked for
//         ├───────────── kLeaving ◄───────────── any phase from kSynchronizing to kRecording
//         │
//         └───────────── any phase: detach(), a broken link, a new agent, or stop() before kStarting
//
// It is attached, with a clock and sources in the engine, in every phase but kAbsent. All calls are on the
// loop's thread.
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
    size_t attached = 1;        // How many guests are attached, as of the last round.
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
  bool confirmed() const { return recording() && attachment_->answered_serial == request_.serial; }
  // When it last did so, on the host's continuous clock.
  Nanos confirmed_at() const { return confirmed_at_; }
  // When its present request was made, and until when a confirmation is worth waiting for. That moves on for
  // as long as the agent shows progress. Both are on the absolute clock.
  Nanos asked_at() const { return asked_at_; }
  Nanos expected_until() const { return expected_until_; }
  bool idle() const { return demand_ == Demand::kNone; }
  bool attached() const { return phase_ != Phase::kAbsent; }
  // Whether it has owed an answer for several rounds.
  bool is_silent() const;
  // Whether an answer in the present round can still be expected soon.
  bool in_round() const;
  // After stop(): whether the agent still answers, and whether it has sources that it has not ended.
  bool answers() const;
  bool owes_records() const { return attached() && attachment_->feed.has_sources(); }

  // From now on, any agent that answers is attached.
  void want();
  // Like want(), and the agent is asked to record this.
  void start(wire::Start request);
  // Asks the agent for its records and then samples its clock. A quiet guest sits out every other round.
  void flush(uint64_t round);
  // Offers to take clock samples between rounds, or after the last. They are taken if the bounds need them.
  void sample_clock();
  // Says in the trace that the recording goes on without it.
  void mark_absent(std::string_view cause);
  // It goes idle, and is no longer attached once the agent has delivered the rest.
  void stop();
  // The answer fills inventory(). The request is repeated to each agent that may not have it.
  // With a `file`, it is that file's static probes.
  void list(std::string file = {});
  Inventory& inventory() { return inventory_; }
  // Gives up on what the agent has not delivered.
  void detach(Ending ending, std::string_view cause);

  // What the hypervisor says. A guest that is saved to a file counts as paused.
  void paused(Nanos when);
  void resumed();
  // It was shut down, killed or reset. The next agent that answers is a new one.
  void gone(const std::string& cause);
  // It is being migrated to this host, and does not run yet.
  void arriving();
  bool is_arriving() const { return arriving_; }
  // It has resumed here. `is_live` is as in Migration.
  void arrived(Nanos when, bool is_live);
  // It has migrated to another host, and taken its agent along.
  void left(Nanos when);
  ClockFacts& clock_facts() { return facts_; }
  bool is_paused() const { return paused_; }

 private:
  enum class Demand : uint8_t { kNone, kAttach, kRecord };
  enum class Phase : uint8_t {
    kAbsent,
    kSynchronizing,
    kReady,
    kStarting,
    kRecording,
    kStopping,
    kLastSamples,
    kLeaving,
  };
  // All that lasts as long as one agent is attached.
  struct Attachment {
    Attachment(Guest& guest, Nanos now);

    GuestClock clock;
    ClockSampler sampler;
    MachineFeed feed;
    // The request that stood when the agent came. Nobody waits for its answer, so a refusal is a warning.
    uint64_t inherited_serial;
    uint64_t answered_serial = 0;
    std::optional<uint64_t> open_flush;  // Its round.
    Nanos flush_sent{};                  // Of the latest, open or not.
    Nanos previous_flush_sent{};
    uint64_t records = 0;  // Since the last answer to a flush.
    bool quiet = false;    // Whether that answer came after few records.
    uint32_t version = 0;  // Of the protocol.
  };

  static bool may_follow(Phase from, Phase to);
  void enter(Phase next);
  bool has_stopped() const { return phase_ == Phase::kLastSamples || phase_ == Phase::kLeaving; }

  void on_greeting(const wire::Greeting& greeting, bool resumed) override;
  void on_report(wire::Report& report, Nanos arrival) override;
  void on_broken(Ending ending, const std::string& cause) override;

  void attach(const wire::Greeting& greeting);
  void on_started(const wire::Started& started);
  void on_flushed(const wire::Flushed& flushed, Nanos arrival);
  void on_stopped();
  void on_burst_ended();
  void begin_burst();
  void send_request();
  void expect_confirmation(bool agent_works);
  void warn_once(const std::string& text);
  wire::Start request_for_agent();
  void ask_for_list();
  bool needs_more_samples() const;
  bool may_sit_out(Nanos now) const;

  Context& context_;
  std::string name_;
  MachineId machine_;
  Demand demand_ = Demand::kNone;
  Phase phase_ = Phase::kAbsent;
  bool paused_ = false;
  Nanos paused_at_{};
  bool arriving_ = false;
  std::optional<Migration> arrival_;  // Until the first burst of pings has completed it.
  AgentId inherited_{};               // As the present agent said in its greeting.
  wire::Start request_;
  Nanos asked_at_ = -kNever;
  Nanos expected_until_ = -kNever;
  Nanos confirmed_at_ = -kNever;
  std::string refusal_;
  std::set<std::string> warnings_;  // Those printed since the latest request, whichever agent caused them.
  Inventory inventory_{.complete = true};
  std::string listed_file_;
  Nanos list_sent_{};
  ClockFacts facts_;
  std::optional<Attachment> attachment_;  // Empty in kAbsent, and only then.
  AgentLink link_;
};

}  // namespace hvtrace
