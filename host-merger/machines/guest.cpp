#include "machines/guest.hpp"

#include "base/assert.hpp"
#include "base/command_line.hpp"
#include "base/machine_clock.hpp"
#include "sources/kernel/probe_spec.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kSilence = 300ms;
// A guest is quiet if it has fewer records than this for each second. It then sits out the rounds that come
// within kQuietRest of its last flush.
constexpr uint64_t kQuietRecordsPerSecond = 50'000;
constexpr Nanos kQuietRest = 150ms;
// A quiet guest's kernel can hold the horizon 400 ms back, which must stay well within --max-delay.
constexpr Nanos kLeastDelayForRest = 1s;
// How long a confirmation may take after the request, and after a sign that the agent works on it. Reading a
// kernel's symbols or formats is one step, and takes an emulated guest many seconds.
constexpr Nanos kRequestPatience = 5s;
constexpr Nanos kWorkPatience = 15s;
constexpr Nanos kAnswerPatience = 4s;
// The first with static probes, samples and wire::Starting.
constexpr uint32_t kSecondVersion = 2;
// So that a guest cannot fill the host's log.
constexpr size_t kMaxWarnings = 100;
constexpr size_t kMaxWarningBytes = 500;

}  // namespace

Guest::Attachment::Attachment(Guest& guest, Nanos now)
    : clock(guest.context_.engine, guest.machine_, guest.facts_, guest.context_.exact_sync),
      sampler(guest.link_, clock),
      feed(guest.context_.engine, guest.context_.allowances, guest.machine_, clock.id(), now),
      inherited_serial(guest.request_.serial) {}

Guest::Guest(Context& context, MachineId machine, Dialer dial)
    : context_(context),
      name_(context.engine.catalog().machine(machine).name),
      machine_(machine),
      link_(context.loop, std::move(dial), *this, context.allowances.most_programs()) {}

// The arrows of the diagram in the header.
bool Guest::may_follow(Phase from, Phase to) {
  switch (to) {
    case Phase::kAbsent:
      return from != Phase::kAbsent;
    case Phase::kSynchronizing:
      return from == Phase::kAbsent;
    case Phase::kReady:
      return from == Phase::kSynchronizing;
    case Phase::kStarting:
      return from == Phase::kReady;
    case Phase::kRecording:
      return from == Phase::kStarting;
    case Phase::kStopping:
      return from == Phase::kStarting || from == Phase::kRecording;
    case Phase::kLastSamples:
      return from == Phase::kStopping;
    case Phase::kLeaving:
      return from >= Phase::kSynchronizing && from <= Phase::kRecording;
  }
  return false;
}

void Guest::enter(Phase next) {
  HVTRACE_ASSERT(may_follow(phase_, next));
  HVTRACE_ASSERT(attachment_.has_value() == (next != Phase::kAbsent));
  HVTRACE_ASSERT(next != Phase::kStarting || demand_ == Demand::kRecord);
  phase_ = next;
  if (next == Phase::kStarting) expect_confirmation(false);
}

// An agent of release 1.0 cannot say that it works, so it is taken to.
void Guest::expect_confirmation(bool agent_works) {
  agent_works |= synchronized() && attachment_->version < kSecondVersion;
  expected_until_ = absolute_now() + (agent_works ? kWorkPatience : kRequestPatience);
}

void Guest::warn_once(const std::string& text) {
  const std::string kept = text.substr(0, kMaxWarningBytes);
  if (warnings_.size() < kMaxWarnings && warnings_.insert(kept).second) warn(name_ + ": " + kept);
}

void Guest::on_greeting(const wire::Greeting& greeting, bool resumed) {
  if (!resumed) {
    // A list that the last agent left unfinished begins again.
    if (!inventory_.complete) list(listed_file_);
    detach(Ending::kVanished, "its agent was restarted");
    if (!idle()) attach(greeting);
    return;
  }
  // What was sent before the hello and is still unanswered was lost.
  if (!inventory_.complete && list_sent_ < greeting.hello_sent) ask_for_list();
  if (!attached()) return;
  // A ping or a flush that is repeated keeps its number and its time.
  attachment_->sampler.repeat_ping_from_before(greeting.hello_sent);
  if (attachment_->open_flush && attachment_->flush_sent < greeting.hello_sent)
    link_.send(wire::Flush{*attachment_->open_flush});
  send_request();
}

void Guest::attach(const wire::Greeting& greeting) {
  const Nanos now = continuous_now();
  context_.engine.describe_machine(machine_, bounded(greeting.system));
  attachment_.emplace(*this, now);
  attachment_->version = greeting.version;
  inherited_ = greeting.inherited;
  if (inherited_ != AgentId{}) attachment_->feed.expect_backlog();
  link_.take_over(false);
  context_.engine.mark(attachment_->feed.collector(), Marker::kAttach, now);
  paused_ = false;
  enter(Phase::kSynchronizing);
  begin_burst();
}

// An agent of release 1.0 would ignore samples without a word, and refuse the whole request for a static
// probe.
wire::Start Guest::request_for_agent() {
  wire::Start request = request_;
  if (attachment_->version >= kSecondVersion) return request;
  const auto is_static = [](const std::string& probe) { return parse_probe(probe).is_static; };
  std::string unserved = std::erase_if(request.probes, is_static) > 0 ? "usdt: in --slice or --probe" : "";
  if (request.profile_hz > 0) unserved += unserved.empty() ? "--profile" : ", and --profile";
  if (!unserved.empty()) {
    warn_once("recording without " + unserved +
              ", since its agent is too old; put this release's hvtrace-agent in the guest");
  }
  return request;
}

void Guest::send_request() {
  if (phase_ == Phase::kStarting || (recording() && !confirmed())) link_.send(request_for_agent());
  if (phase_ == Phase::kStopping) link_.send(wire::Stop{});
}

void Guest::want() {
  if (!idle()) return;
  demand_ = Demand::kAttach;
  link_.take_over(arriving_);
  if (!attached()) link_.start_anew();
}

void Guest::start(wire::Start request) {
  want();
  request.serial = request_.serial;
  if (std::exchange(demand_, Demand::kRecord) == Demand::kRecord && request == request_) return;
  request_ = std::move(request);
  ++request_.serial;
  asked_at_ = absolute_now();
  refusal_.clear();
  warnings_.clear();
  if (phase_ == Phase::kReady) enter(Phase::kStarting);
  if (synchronized()) expect_confirmation(false);
  send_request();
}

void Guest::on_started(const wire::Started& started) {
  if (phase_ == Phase::kStarting) {
    enter(Phase::kRecording);
    // Starting can take a slow guest seconds, and the records of that time wait for a sample.
    if (!attachment_->sampler.in_burst()) begin_burst();
  }
  if (!recording() || confirmed() || started.serial != request_.serial) return;
  attachment_->answered_serial = started.serial;
  confirmed_at_ = continuous_now();
  refusal_ = started.error.substr(0, kMaxWarningBytes);
  if (!refusal_.empty() && started.serial == attachment_->inherited_serial) warn_once(refusal_);
  for (const std::string& warning : started.warnings) warn_once(warning);
}

void Guest::mark_absent(std::string_view cause) {
  if (attached())
    context_.engine.mark(attachment_->feed.collector(), Marker::kStalled, continuous_now(), {cause});
}

void Guest::list(std::string file) {
  listed_file_ = std::move(file);
  inventory_ = {};
  ask_for_list();
}

void Guest::ask_for_list() {
  list_sent_ = continuous_now();
  link_.send(wire::List{listed_file_});
}

bool Guest::needs_more_samples() const {
  return context_.precise_sync || attachment_->clock.needs_more_samples();
}

// Resting delays the horizon for every source, so it ends when records pile up behind that.
bool Guest::may_sit_out(Nanos now) const {
  return attachment_->quiet && confirmed() && now - attachment_->flush_sent < kQuietRest &&
         !needs_more_samples() && !context_.engine.filling() &&
         context_.engine.max_delay() >= kLeastDelayForRest;
}

void Guest::flush(uint64_t round) {
  const Nanos now = continuous_now();
  if (!synchronized() || attachment_->open_flush || may_sit_out(now)) return;
  // The agent answers flushes even if it never got the start, so a lost start would go unnoticed.
  send_request();
  attachment_->open_flush = round;
  attachment_->previous_flush_sent = std::exchange(attachment_->flush_sent, continuous_now());
  link_.send(wire::Flush{round});
}

bool Guest::is_silent() const {
  return attached() && attachment_->open_flush && continuous_now() - attachment_->flush_sent > kSilence;
}

bool Guest::in_round() const {
  return attached() && !paused_ && (attachment_->open_flush || attachment_->sampler.in_burst());
}

bool Guest::answers() const { return absolute_now() - link_.heard() < kAnswerPatience; }

// A stop can take a slow guest many seconds, and its last records need a sample after them even if it never
// finishes.
void Guest::sample_clock() {
  if (!attached() || paused_ || attachment_->sampler.in_burst()) return;
  if (phase_ == Phase::kStopping || (recording() && needs_more_samples() && !in_round())) begin_burst();
}

void Guest::on_flushed(const wire::Flushed& flushed, Nanos arrival) {
  Attachment& agent = *attachment_;
  if (agent.open_flush != flushed.round) return;
  agent.open_flush.reset();
  agent.clock.add({agent.flush_sent, as_ticks(flushed.clock), arrival});
  const auto milliseconds = static_cast<uint64_t>((agent.flush_sent - agent.previous_flush_sent) / 1ms);
  agent.quiet = std::exchange(agent.records, 0) < milliseconds * kQuietRecordsPerSecond / 1000;
  if (!agent.sampler.in_burst()) begin_burst();
}

void Guest::begin_burst() {
  using Effort = ClockSampler::Effort;
  const Effort usual = phase_ == Phase::kSynchronizing ? Effort::kFirst : Effort::kLeast;
  attachment_->sampler.begin_burst(context_.precise_sync ? Effort::kPrecise : usual, context_.attached);
}

void Guest::on_burst_ended() {
  if (phase_ == Phase::kSynchronizing) {
    if (std::optional<Migration> arrival = std::exchange(arrival_, std::nullopt)) {
      arrival->sample = attachment_->clock.best_sample();
      arrival->link = inherited_;
      context_.engine.note_migration(machine_, *arrival);
    }
    facts_.running_since.reset();
    enter(Phase::kReady);
    if (demand_ == Demand::kRecord) enter(Phase::kStarting);
    send_request();
  } else if (has_stopped()) {
    const bool agent_leaves = phase_ == Phase::kLeaving;
    if (agent_leaves) {
      context_.engine.mark(attachment_->feed.collector(), Marker::kDetach, continuous_now(),
                           {"its agent was stopped"});
    }
    detach(Ending::kStopped, {});
    link_.let_go();
    // An agent that was stopped is not expected back.
    if (agent_leaves) link_.restart();
  }
  context_.on_round_done();
}

// Its last records can only be converted once there is a sample after them.
void Guest::on_stopped() {
  if (has_stopped()) return;
  enter(phase_ == Phase::kStopping ? Phase::kLastSamples : Phase::kLeaving);
  begin_burst();
}

void Guest::on_report(wire::Report& report, Nanos arrival) {
  inventory_.take(report);
  if (!attached()) return;
  Attachment& agent = *attachment_;
  if (const auto* pong = std::get_if<wire::Pong>(&report)) {
    if (agent.sampler.on_pong(*pong, arrival)) on_burst_ended();
    return;
  }
  if (const auto* records = std::get_if<wire::Records>(&report)) agent.records += records->chunk.count;
  agent.clock.observe(report);
  agent.feed.handle(report, arrival);
  if (const auto* flushed = std::get_if<wire::Flushed>(&report)) on_flushed(*flushed, arrival);
  if (const auto* started = std::get_if<wire::Started>(&report)) on_started(*started);
  if (const auto* warning = std::get_if<wire::Warning>(&report)) warn_once(warning->text);
  if (std::holds_alternative<wire::Starting>(report)) expect_confirmation(true);
  if (std::holds_alternative<wire::Stopped>(report)) on_stopped();
}

void Guest::stop() {
  demand_ = Demand::kNone;
  link_.take_over(false);
  if (phase_ < Phase::kStarting) return detach(Ending::kStopped, {});
  if (phase_ < Phase::kStopping) enter(Phase::kStopping);
  send_request();
}

void Guest::detach(Ending ending, std::string_view cause) {
  if (!attached()) return;
  const Nanos now = continuous_now();
  attachment_->clock.end_round();
  // Its records are all here once it has said that it stopped.
  if (has_stopped()) ending = Ending::kStopped;
  if (ending != Ending::kStopped)
    context_.engine.mark(attachment_->feed.collector(), Marker::kDetach, now, {cause});
  attachment_->feed.end(ending, now);
  attachment_.reset();
  enter(Phase::kAbsent);
}

void Guest::on_broken(Ending ending, const std::string& cause) {
  // The hypervisor will say whether it is gone for good.
  if (paused_ && ending == Ending::kVanished) return;
  if (ending == Ending::kExpelled) warn(name_ + ": " + cause);
  detach(ending, cause);
  link_.restart();
}

void Guest::gone(const std::string& cause) {
  paused_ = arriving_ = facts_.has_migrated = false;
  arrival_.reset();
  facts_.running_since.reset();
  link_.take_over(false);
  on_broken(Ending::kVanished, cause);
}

void Guest::paused(Nanos when) {
  facts_.running_since.reset();
  if (std::exchange(paused_, true)) return;
  paused_at_ = when;
  context_.engine.machine_paused(machine_, when);
}

// A host that does not record the guest must not keep its recording alive.
void Guest::arriving() {
  arriving_ = facts_.has_migrated = true;
  link_.take_over(!idle());
}

void Guest::arrived(Nanos when, bool is_live) {
  arriving_ = false;
  facts_.running_since = when;
  arrival_ = Migration{.direction = Migration::Direction::kIn, .ended = when, .is_live = is_live};
  context_.engine.note_migration(machine_, *arrival_);
}

void Guest::left(Nanos when) {
  Migration migration{
      .direction = Migration::Direction::kOut, .ended = when, .paused = paused_ ? paused_at_ : -kNever};
  if (attached()) {
    migration.sample = attachment_->clock.best_sample();
    migration.link = link_.agent();
    migration.received = link_.received();
  }
  context_.engine.note_migration(machine_, migration);
  gone("it migrated to another host");
}

void Guest::resumed() {
  paused_ = false;
  if (!link_.has_stream()) link_.nudge();
}

}  // namespace hvtrace
