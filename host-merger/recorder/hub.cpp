#include "recorder/hub.hpp"

#include <algorithm>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/machine_clock.hpp"

namespace hvtrace::service {
namespace {

// With the allowances of a few hostile sources, these two stay under 256 MiB.
constexpr size_t kMergeBytes = size_t{96} << 20;
constexpr size_t kAllBacklogsBytes = size_t{64} << 20;
// Of markers and names, which are never left out, on top of a full backlog.
constexpr size_t kChokeBytes = size_t{4} << 20;
constexpr size_t kLeastBacklogBytes = size_t{1} << 20;

}  // namespace

Outlet::Outlet(EventLoop& loop, const MergeEngine& engine, Fd socket, bool absolute_clock)
    : sleeps_(engine.sleeps()),
      stream_(loop, std::move(socket)),
      view_(absolute_clock ? to_absolute_.emplace(sleeps_, stream_) : static_cast<Sink&>(stream_)) {}

Room Outlet::room() const {
  return backlog() < backlog_limit_ / 2 ? Room::kPlenty
         : backlog() < backlog_limit_   ? Room::kTight
                                        : Room::kNone;
}

Nanos Outlet::now() const { return to_absolute_ ? absolute_now() : continuous_now(); }

Hub::Hub(EventLoop& loop, const HubOptions& options)
    : loop_(loop),
      pool_(loop, options.vms, options.install_agent),
      merger_(
          loop, {{.memory_budget = kMergeBytes, .reuse_ids = true}, true, options.source_socket},
          [this](const std::string& machine) { return request_of(machine); }, *this) {
  merger_.on_round = [this] { on_round(); };
  pool_.join(merger_);
  merger_.pause();
}

Hub::~Hub() { pool_.release(); }

std::shared_ptr<Outlet> Hub::open(Fd socket, bool absolute_clock) {
  return std::make_shared<Outlet>(loop_, merger_.engine(), std::move(socket), absolute_clock);
}

std::optional<wire::Start> Hub::request_of(const std::string& machine) const {
  std::vector<const SessionFilter*> choices;
  choices.reserve(running_.size());
  for (const auto& outlet : running_) choices.push_back(&outlet->view_.choice());
  return combine(choices, machine);
}

SessionFilter Hub::choice_of(const SessionConfig& wish) const {
  const bool sees_guests = wish.sources.users.empty();
  return {wish.sources, [this, sees_guests, vms = wish.vms](const std::string& guest) {
            return sees_guests && pool_.covers(vms, guest);
          }};
}

void Hub::apply(Patience patience) {
  Nanos max_delay = kNever;
  for (const auto& outlet : running_) max_delay = std::min(max_delay, outlet->wish_.max_delay);
  merger_.set_max_delay(max_delay == kNever ? MergeOptions{}.max_delay : max_delay);
  merger_.start(patience);
}

void Hub::begin(const std::shared_ptr<Outlet>& outlet, const SessionConfig& wish,
                const std::function<void()>& check_interrupt) {
  if (outlet->choked_ || (outlet->running() && outlet->end_at_ != kNever))
    throw Error("the session is ending");
  const std::optional<SessionConfig> before = outlet->running() ? std::optional(outlet->wish_) : std::nullopt;
  outlet->wish_ = wish;
  if (before) {
    outlet->view_.change(choice_of(wish), continuous_now());
  } else {
    merger_.wake();
    const Nanos start = merger_.horizon();
    outlet->end_at_ = kNever;
    outlet->stream_.begin_run();
    outlet->view_.begin(
        choice_of(wish), wish.drop_late,
        {outlet->to_absolute_.has_value(), start, read_clock(CLOCK_REALTIME) - (continuous_now() - start)},
        merger_.engine().sent_catalog());
    running_.push_back(outlet);
    share_backlogs();
  }
  try {
    if (!before && wish.sources.users.empty()) {
      pool_.add(wish);
      merger_.choose_guests();
      if (outlet->running()) outlet->view_.refresh();
      pool_.await(wish, check_interrupt);
    }
    apply(wish.vms.empty() ? Patience::kShort : Patience::kInsisting);
  } catch (...) {
    untidy_ = true;
    if (!before) abandon(*outlet);
    if (before && outlet->running()) {
      outlet->wish_ = *before;
      outlet->view_.change(choice_of(*before), continuous_now());
    }
    throw;
  }
}

void Hub::end(Outlet& outlet) {
  if (!outlet.running() || outlet.end_at_ != kNever) return;
  outlet.end_at_ = continuous_now();
  untidy_ = true;
}

void Hub::abandon(Outlet& outlet) {
  if (outlet.running()) close(outlet);
}

void Hub::close(Outlet& outlet) {
  std::vector<std::string> silent;
  for (const Guest& guest : merger_.guests()) {
    if (guest.is_paused() || guest.is_silent()) silent.push_back(guest.name());
  }
  outlet.view_.end(merger_.horizon(), silent);
  untidy_ = true;
  std::erase_if(running_, [&](const auto& one) { return one.get() == &outlet; });
}

void Hub::tidy() {
  untidy_ = false;
  const auto goes_on = [](const auto& outlet) { return outlet->end_at_ == kNever; };
  try {
    if (std::any_of(running_.begin(), running_.end(), goes_on)) {
      apply(Patience::kShort);
    } else {
      // The last sessions get what a recording of its own would: each source's last flush.
      merger_.pause();
      while (!running_.empty()) close(*std::shared_ptr(running_.back()));
    }
  } catch (const Error& error) {
    warn(error.what());
  }
  std::vector<const SessionConfig*> wishes;
  wishes.reserve(running_.size());
  for (const auto& outlet : running_) wishes.push_back(&outlet->wish_);
  pool_.keep_only(wishes);
}

// Each may have half of what the others leave, so any number of stalled readers stay inside the whole.
void Hub::share_backlogs() {
  size_t all = 0;
  for (const auto& outlet : running_) all += outlet->backlog();
  for (const auto& outlet : running_) {
    const size_t left = kAllBacklogsBytes - std::min(kAllBacklogsBytes, all - outlet->backlog());
    const bool privileged = outlet->wish_.sources.users.empty();
    outlet->backlog_limit_ = std::max(kLeastBacklogBytes, left / (privileged ? 2 : 8));
  }
}

void Hub::write(const SharedBatch& batch) {
  for (const auto& outlet : running_) outlet->view_.write(batch, outlet->room());
}

void Hub::flush() {
  for (const auto& outlet : running_) outlet->stream_.flush();
}

void Hub::on_round() {
  share_backlogs();
  const Nanos horizon = merger_.horizon();
  for (const auto& outlet : std::vector(running_)) {
    outlet->view_.settle(horizon, outlet->room());
    if (outlet->room() != Room::kNone) outlet->full_at_.reset();
    if (outlet->room() == Room::kNone && !outlet->full_at_) outlet->full_at_ = outlet->backlog();
    outlet->choked_ = outlet->full_at_ && outlet->backlog() > *outlet->full_at_ + kChokeBytes;
    if (outlet->choked_ || horizon > outlet->end_at_) close(*outlet);
  }
}

void Hub::list(const std::vector<std::string>& vms, Uid user, StreamWriter& out) {
  for (const wire::Listing& listing : merger_.list(nullptr)) {
    if (user == kNoUid || listing.user == user) out.list("host", listing);
  }
  std::vector<Guest*> chosen;
  for (Guest& guest : merger_.guests()) {
    if (user == kNoUid && pool_.covers(vms, guest.name())) chosen.push_back(&guest);
  }
  for (Guest* guest : chosen) {
    if (!guest->link().greeted())
      out.list(guest->name(),
               {"agent", {}, "no agent answers the service; run `hvtrace-agent --install` in the guest"});
    for (const wire::Listing& listing :
         guest->link().greeted() ? merger_.list(guest) : std::vector<wire::Listing>{})
      out.list(guest->name(), listing);
  }
  out.finish();
}

bool Hub::has_vm(const std::string& vm) {
  const auto is_it = [&](const Guest& guest) { return pool_.covers({vm}, guest.name()); };
  return std::any_of(merger_.guests().begin(), merger_.guests().end(), is_it);
}

std::vector<MachineStatus> Hub::machines() {
  const Catalog& catalog = merger_.catalog();
  std::map<MachineId, uint64_t> sources;
  for (const SourceInfo& source : catalog.sources()) {
    if (source.role != SourceRole::kCollector && catalog.status(source.id).ending == Ending::kRunning)
      ++sources[source.machine];
  }
  std::vector<MachineStatus> all{{"host", running_.empty() ? "idle" : "recording", sources[kHostMachine]}};
  for (Guest& guest : merger_.guests()) {
    const char* state = guest.is_paused()         ? "paused"
                        : guest.recording()       ? "recording"
                        : !guest.link().greeted() ? "no agent"
                        : guest.idle()            ? "idle"
                                                  : "starting";
    all.push_back({guest.name(), state, sources[guest.machine()]});
  }
  return all;
}

}  // namespace hvtrace::service
