#include "recorder/recorder.hpp"

#include <algorithm>

#include "base/assert.hpp"
#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "clock/wall_offset.hpp"
#include "sources/kernel/slice_request.hpp"

namespace hvtrace {
namespace {

// With the allowances of a few hostile sources, these two keep the service under 256 MiB.
constexpr size_t kServiceMergeBytes = size_t{96} << 20;
constexpr size_t kAllBacklogsBytes = size_t{64} << 20;
constexpr size_t kLeastBacklogBytes = size_t{1} << 20;
// A standalone recorder stops collecting at the first backlog. Guests go on sending, and the merger may
// release its whole budget at once, so records are dropped only from half of the second on.
constexpr size_t kStandaloneHoldBytes = size_t{64} << 20;
constexpr size_t kStandaloneBacklogBytes = size_t{512} << 20;
// 8 MiB is 1,000 programs of 24 threads at once. A standalone recorder has no fixed budget to keep.
constexpr size_t kServiceAllowanceBytes = size_t{8} << 20;
constexpr size_t kStandaloneAllowanceBytes = size_t{64} << 20;
// The host starts once its guests have answered, or after this. By then it knows their vCPUs, and can leave
// out the KVM events of other VMs from the first.
constexpr Nanos kGuestsHeadStart = 500ms;
constexpr Nanos kHurryPatience = 1s;
// Sources never start or stop at one instant. If they all start within the first of these, the trace has all
// that they recorded; and it has what they record until the second after its end.
constexpr Nanos kStartSlack = 1s;
constexpr Nanos kEndSlack = 500ms;
// Of records that wait for the window to open.
constexpr size_t kServiceWaitingBytes = size_t{8} << 20;
constexpr size_t kStandaloneWaitingBytes = size_t{32} << 20;

MergerOptions merger_options(const RecorderOptions& options) {
  MergeOptions merge{.reuse_ids = true};
  if (!options.standalone) merge.memory_budget = kServiceMergeBytes;
  return {merge, options.standalone ? kStandaloneAllowanceBytes : kServiceAllowanceBytes, options.exact_sync,
          options.source_socket};
}

}  // namespace

// A start or change of a session that is under way. Unless it is completed, its destructor puts all back.
class Recorder::Start {
 public:
  Start(Recorder& recorder, std::shared_ptr<Session> session, SessionConfig wanted)
      : config(std::move(wanted)), recorder_(recorder), session_(std::move(session)) {
    if (session_->running()) before_ = session_->config_;
    recorder_.starts_.push_back(this);
  }
  Start(const Start&) = delete;

  ~Start() {
    std::erase(recorder_.starts_, this);
    if (completed_) return;
    recorder_.untidy_ = true;
    if (!applied_ || !session_->running()) return;
    if (!before_) {
      recorder_.close(*session_);
      return;
    }
    session_->config_ = *before_;
    session_->from_host_ = session_->from_guests_ = recorder_.filter_of(*before_);
    session_->view_.change(*session_->from_host_, continuous_now());
  }

  bool is_change() const { return before_.has_value(); }

  // A guest answers the request of all sessions together. If two changed it at once, either could be given
  // the other's refusal.
  bool may_ask_guests() const {
    return std::none_of(recorder_.starts_.begin(), recorder_.starts_.end(), [this](const Start* other) {
      return other->applied_ && std::find_first_of(guests.begin(), guests.end(), other->guests.begin(),
                                                   other->guests.end()) != guests.end();
    });
  }

  // Has the session's view, and the guests' requests, follow the new configuration.
  void apply() {
    Session& session = *session_;
    if (session.choked_ || (is_change() && (!session.running() || session.ending())))
      throw Error("the session is ending");
    applied_ = true;
    session.config_ = config;
    session.from_guests_ = recorder_.filter_of(config);
    if (is_change()) return session.view_.change(*session.from_guests_, continuous_now());
    recorder_.merger_.wake();
    const Nanos start = recorder_.merger_.horizon();
    const Nanos wall_clock = read_clock(CLOCK_REALTIME) - (continuous_now() - start);
    session.end_at_ = kNever;
    session.from_host_.reset();
    session.start_report_ = {};
    session.output_->begin_run();
    session.window_.hold(recorder_.options_.standalone ? kStandaloneWaitingBytes : kServiceWaitingBytes);
    session.view_.begin(*session.from_guests_, config.drop_late,
                        {session.to_absolute_.has_value(), start, wall_clock, wall_clock_error()},
                        recorder_.merger_.engine().sent_catalog());
    recorder_.running_.push_back(session_);
    recorder_.share_backlogs();
  }

  void complete() { completed_ = true; }

  const SessionConfig config;
  std::vector<std::string> guests;

 private:
  Recorder& recorder_;
  std::shared_ptr<Session> session_;
  std::optional<SessionConfig> before_;
  bool applied_ = false;
  bool completed_ = false;
};

Recorder::Recorder(EventLoop& loop, const RecorderOptions& options)
    : loop_(loop),
      options_(options),
      merger_(
          loop, merger_options(options), [this](const std::string& machine) { return request_of(machine); },
          *this),
      tidying_(loop.spawn(keep_tidy())) {
  merger_.on_round = [this] { on_round(); };
  if (!options.standalone) return;
  merger_.sink_is_behind = [this] {
    return !running_.empty() && running_.front()->backlog() > kStandaloneHoldBytes;
  };
}

Recorder::~Recorder() {
  HVTRACE_ASSERT(starts_.empty());
  running_.clear();
}

std::shared_ptr<Session> Recorder::open(std::unique_ptr<SessionOutput> output, bool absolute_clock) {
  return std::make_shared<Session>(merger_.engine(), std::move(output), absolute_clock);
}

std::optional<wire::Start> Recorder::request_of(const std::string& machine) const {
  std::vector<const SessionFilter*> filters;
  for (const auto& session : running_) {
    const auto& filter = machine == "host" ? session->from_host_ : session->from_guests_;
    if (filter) filters.push_back(&*filter);
  }
  return combine(filters, machine);
}

SessionFilter Recorder::filter_of(const SessionConfig& config) const {
  const auto has_guest = [this, privileged = config.privileged(), vms = config.vms](
                             const std::string& guest) { return privileged && pool_.covers(vms, guest); };
  SessionFilter filter(without_slices(config.sources), has_guest);
  if (options_.standalone) filter.pass_all();
  return filter;
}

std::vector<std::string> Recorder::guests_of(const SessionConfig& config) const {
  return config.privileged() ? pool_.guests_of(config.vms) : std::vector<std::string>{};
}

// The merger has one value of these for all sessions, and takes the most demanding.
void Recorder::share_options() {
  Nanos max_delay = kNever;
  bool precise_sync = options_.precise_sync;
  std::vector<Pid> readers;
  for (const auto& session : running_) {
    max_delay = std::min(max_delay, session->config_.max_delay);
    // Other users must not be able to slow guests, or to hide their system calls from root's sessions.
    if (!session->config_.privileged()) continue;
    precise_sync |= session->config_.precise_sync;
    if (session->reader != kNoPid) readers.push_back(session->reader);
  }
  merger_.set_own_processes(std::move(readers));
  merger_.set_max_delay(max_delay == kNever ? MergeOptions{}.max_delay : max_delay);
  merger_.set_precise_sync(precise_sync);
}

void Recorder::set_pace() {
  // An empty period counts as the shortest.
  std::optional<Nanos> shortest = kNever;
  for (const auto& session : running_) shortest = std::min(shortest, session->slow_period);
  const bool is_wanted = starts_.empty() && !options_.precise_sync && !running_.empty();
  merger_.set_slow_period(is_wanted ? shortest : std::nullopt);
}

Task<> Recorder::begin(std::shared_ptr<Session> session, SessionConfig config) {
  Start start(*this, session, std::move(config));
  // The session's trace would begin with the wide bounds of slow rounds, and its --max-delay may be shorter
  // than they are.
  if (merger_.is_unhurried()) {
    set_pace();
    const Nanos hurried = continuous_now();
    co_await loop_.until([&] { return merger_.horizon() > hurried; }, kHurryPatience);
  }
  const bool attaches = !start.is_change() && start.config.privileged();
  if (attaches) co_await pool_.add(start.config);
  start.guests = guests_of(start.config);
  co_await loop_.until([&] { return !pausing_ && start.may_ask_guests(); });

  const Nanos began = continuous_now();
  RollCall roll_call(merger_, start.config);
  start.apply();
  share_options();
  merger_.choose_guests();
  Task<VmPool::SlowGuests> linking;
  if (attaches) {
    linking = pool_.await(start.config);
    linking.start();
  }
  const auto linked = [&] { return !linking.running(); };
  VmPool::SlowGuests slow;
  const bool linked_early = co_await loop_.until(linked, kGuestsHeadStart);
  if (attaches && linked_early) slow = linking.result();
  // From here on rounds run, so guests' clocks are sampled while they enable their events.
  merger_.ask_guests();
  co_await start_host(*session);
  const Nanos host_ready = continuous_now();
  co_await loop_.until(linked);
  if (!linked_early) slow = linking.result();
  co_await roll_call.await(loop_, guests_of(start.config), std::move(slow));
  if (start.is_change() || !start.config.takes_start_report) co_await roll_call.insist(loop_);

  if (!session->running() || session->ending()) throw Error("the session is ending");
  roll_call.announce();
  const Nanos ready = std::max(host_ready, roll_call.ready_at());
  if (!start.is_change()) open_window(*session, std::move(roll_call), began, ready);
  start.complete();
}

Task<> Recorder::start_host(Session& session) {
  const Turns::Turn turn = co_await host_turns_.take(session.config_.privileged());
  if (!session.running() || session.ending()) throw Error("the session is ending");
  session.from_host_ = session.from_guests_;
  co_await merger_.start_host();
}

// `ready` is when the last source that has started did so. The time spent waiting for the others since then
// is part of the recording.
void Recorder::open_window(Session& session, RollCall roll_call, Nanos began, Nanos ready) {
  ready = std::max(ready, session.window_.held_since());
  const Nanos elapsed = continuous_now() - ready;
  if (elapsed > session.config_.duration) session.window_.close(ready + session.config_.duration);
  session.window_.open(ready - began > kStartSlack ? ready : session.window_.held_since());
  session.start_report_ = roll_call.report(false);
  session.start_report_.elapsed = elapsed;
  session.roll_call_.emplace(std::move(roll_call)).count_from(ready);
  session.on_start_report(session.start_report_);
}

void Recorder::end(Session& session) {
  if (!session.running() || session.ending()) return;
  session.end_at_ = continuous_now();
  session.window_.close(session.end_at_ + kEndSlack);
  session.call_roll(true);
  untidy_ = true;
}

void Recorder::abandon(Session& session) {
  if (session.running()) close(session);
}

void Recorder::close(Session& session) {
  std::vector<std::string> silent;
  for (const Guest& guest : merger_.guests()) {
    if (guest.is_paused() || guest.is_silent()) silent.push_back(guest.name());
  }
  session.call_roll(true);
  session.view_.end(merger_.horizon(), silent);
  untidy_ = true;
  std::erase_if(running_, [&](const auto& one) { return one.get() == &session; });
}

Task<> Recorder::shut_down() {
  for (const auto& session : running_) end(*session);
  co_await loop_.until([this] { return running_.empty() && !untidy_ && !pausing_; });
  co_await pool_.release();
}

Task<> Recorder::keep_tidy() {
  for (;;) {
    co_await loop_.until([this] { return untidy_; });
    try {
      co_await tidy();
    } catch (const Error& error) {
      warn(error.what());
    }
    std::vector<const SessionConfig*> configs;
    configs.reserve(running_.size() + starts_.size());
    for (const auto& session : running_) configs.push_back(&session->config_);
    for (const Start* start : starts_) configs.push_back(&start->config);
    pool_.keep_only(configs);
  }
}

// Turns off what only ended sessions wanted.
Task<> Recorder::tidy() {
  const Turns::Turn turn = co_await host_turns_.take();
  untidy_ = false;
  if (!std::all_of(running_.begin(), running_.end(), std::mem_fn(&Session::ending))) {
    share_options();
    merger_.ask_guests();
    co_await merger_.start_host();
    co_return;
  }
  // The last sessions get each source's last flush.
  pausing_ = true;
  co_await merger_.pause();
  pausing_ = false;
  while (!running_.empty()) close(*std::shared_ptr(running_.back()));
}

// Each may have half of what the others leave, so any number of stalled readers stay inside the whole.
void Recorder::share_backlogs() {
  size_t all = 0;
  for (const auto& session : running_) all += session->backlog();
  for (const auto& session : running_) {
    const size_t left =
        kAllBacklogsBytes - std::min(kAllBacklogsBytes, all - std::min(all, session->backlog()));
    const size_t share = std::max(kLeastBacklogBytes, left / (session->config_.privileged() ? 2 : 8));
    session->backlog_limit_ = options_.standalone ? kStandaloneBacklogBytes : share;
  }
}

void Recorder::write(const SharedBatch& batch) {
  for (const auto& session : running_) session->view_.write(batch, session->room());
}

void Recorder::flush() {
  for (const auto& session : running_) session->window_.flush();
}

void Recorder::on_round() {
  share_backlogs();
  const Nanos horizon = merger_.horizon();
  for (const auto& session : std::vector(running_)) {
    session->settle(horizon);
    if (session->choked_ || horizon > session->end_at_) close(*session);
  }
  set_pace();
}

Task<Recorder::Listings> Recorder::list(std::vector<std::string> vms, Uid user, std::string file) {
  Listings all;
  std::vector<std::string> machines;
  // A client reads the host's files itself, with its own rights.
  if (file.empty()) machines.emplace_back("host");
  if (user == kNoUid) {
    for (std::string& guest : pool_.guests_of(vms)) machines.push_back(std::move(guest));
  }
  for (const std::string& machine : machines) {
    if (Guest* guest = merger_.find_guest(machine); guest != nullptr && !guest->link().has_agent()) {
      all.push_back(
          {machine,
           {"agent", {}, "no agent answers the service; run `hvtrace-agent --install` in the guest"}});
      continue;
    }
    std::vector<wire::Listing> sources = co_await merger_.list(machine, file);
    for (wire::Listing& source : sources) {
      if (user == kNoUid || source.user == user) all.emplace_back(machine, std::move(source));
    }
  }
  co_return all;
}

std::vector<MachineStatus> Recorder::machines() {
  const Catalog& catalog = merger_.catalog();
  std::map<MachineId, uint64_t> sources;
  for (const SourceInfo& source : catalog.sources()) {
    if (source.role != SourceRole::kCollector && catalog.status(source.id).ending == Ending::kRunning)
      ++sources[source.machine];
  }
  std::vector<MachineStatus> all{{"host", running_.empty() ? "idle" : "recording", sources[kHostMachine]}};
  for (Guest& guest : merger_.guests()) {
    const char* state = guest.is_paused()           ? "paused"
                        : guest.recording()         ? "recording"
                        : !guest.link().has_agent() ? "no agent"
                        : guest.idle()              ? "idle"
                                                    : "starting";
    all.push_back({guest.name(), state, sources[guest.machine()]});
  }
  return all;
}

}  // namespace hvtrace
