#include "recorder/view.hpp"

#include "base/overloaded.hpp"
#include "record/refusals.hpp"

namespace hvtrace {
namespace {

// Each lane stays in the consumer's memory. Past this many, further programs share one source on each
// machine, and past twice as many so does everything else.
constexpr uint32_t kMaxLanes = 32'768;
// Once this many programs of one name have ended, further ones share a source of that name. So a stream of
// short-lived programs leaves room for the others.
constexpr uint32_t kMaxEndedOfName = 4096;

// A source with this much in two rounds, about 4,000 records, is never among those that send most.
constexpr uint64_t kLightWords = 16 << 10;

constexpr size_t kReadAheadBytes = 2048;
// Markers are the first schemas, of the merger and of the session alike.
constexpr uint32_t kMarkers = raw(Marker::kDetach) + 1;

template <class Entry, class Id>
Entry& at(std::vector<Entry>& entries, Id id) {
  if (raw(id) >= entries.size()) entries.resize(size_t{raw(id)} + 1);
  return entries[raw(id)];
}

}  // namespace

void View::begin(SessionFilter filter, bool drop_late, const TraceInfo& trace, const Catalog& all) {
  all_ = all;
  periods_.push_back({-kNever, std::move(filter)});
  drop_late_ = drop_late;
  const bool first = accounts_.empty();
  if (first) out_.define(trace);
  for (uint32_t marker = 0; marker < kMarkers; ++marker) introduce(SchemaId{marker});
  refresh();
  if (!first) mark(Marker::kAttach, accounts_.front(), trace.start, {});
  out_.send();
}

void View::change(SessionFilter filter, Nanos now) {
  periods_.push_back({now, std::move(filter)});
  refresh();
}

void View::refresh() {
  for (const MachineInfo& machine : all_.machines()) {
    if (filter().shows(machine.name)) introduce(machine);
  }
  for (const SourceInfo& source : all_.sources()) {
    if (all_.status(source.id).ending == Ending::kRunning) introduce(source, all_.status(source.id));
  }
  for (uint32_t id = 0; id < all_.schemas().size(); ++id) {
    if (filter().names(all_.schemas()[id])) introduce(SchemaId{id});
  }
  out_.send();
}

// Others learn only of the threads that their records name.
bool View::has_all_threads() const {
  return filter().request().kernel || filter().request().profile_hz > 0 || filter().passes_all();
}

void View::define_machine(MachineInfo machine) {
  machine.id = machines_.at(machine.id);
  out_.define(machine);
}

MachineId View::introduce(const MachineInfo& machine) {
  const auto [known, is_new] =
      machines_.try_emplace(machine.id, MachineId{static_cast<uint32_t>(machines_.size())});
  const MachineId id = known->second;
  if (is_new) define_machine(machine);
  if (std::find(with_threads_.begin(), with_threads_.end(), machine.id) != with_threads_.end()) return id;
  with_threads_.push_back(machine.id);
  for (const VcpuInfo& vcpu : all_.vcpus()) {
    if (vcpu.machine == machine.id) define_vcpu(vcpu);
  }
  for (const ThreadInfo& thread : has_all_threads() ? all_.threads() : std::vector<ThreadInfo>{}) {
    if (thread.machine == machine.id) out_.define(ThreadInfo{id, thread.thread});
  }
  return id;
}

SourceId View::open_account(SourceInfo info, bool pooled) {
  info.id = SourceId{static_cast<uint32_t>(accounts_.size())};
  out_.define(info);
  accounts_.push_back({{info.id}, add_lane(info.id, {LaneKind::kMarkers}), pooled});
  return info.id;
}

SourceId View::pool_for(MachineId machine, const std::string& name) {
  const auto [pool, is_new] = pools_.try_emplace({machine, name});
  if (is_new) pool->second = open_account({{}, machine, name}, true);
  return pool->second;
}

bool View::has_common_name(const SourceInfo& info) const {
  const auto ended = ended_.find({info.machine, info.name});
  // The pool has no pid, and must not pass for a stand-in.
  return info.pid != kNoPid && info.role == SourceRole::kProcess && ended != ended_.end() &&
         ended->second >= kMaxEndedOfName && refusal_of({.name = info.name}) == nullptr;
}

// A stand-in has no pid, and may have no user. Each session that could have wanted its programs sees it.
bool View::shows(const SourceInfo& source) {
  if (refusal_of(source) == nullptr || filter().passes_all())
    return periods_.back().filter.shows(all_, source);
  const std::vector<Uid>& users = filter().request().users;
  return filter().shows(all_.machine(source.machine).name) &&
         (users.empty() || source.user == kNoUid || std::ranges::count(users, source.user) > 0);
}

// What `status` counts happened before the session could see the source.
void View::introduce(const SourceInfo& source, const SourceStatus& status) {
  Source& state = at(sources_, source.id);
  if (state.account || !shows(source)) return;
  SourceInfo info = source;
  info.machine = introduce(all_.machine(source.machine));
  if (refusal_of(source) != nullptr) {
    state.account = pool_for(info.machine, info.name);
    accounts_[raw(*state.account)].status.ending = Ending::kExpelled;
  } else if (has_common_name(info)) {
    state.account = pool_for(info.machine, info.name);
  } else if (lane_count_ < (source.pid != kNoPid ? kMaxLanes : 2 * kMaxLanes)) {
    state.account = open_account(info, false);
  } else {
    state.account = pool_for(info.machine, "further programs");
  }
  state.seen = status.ledger;
  take_status(status);
}

LaneId View::add_lane(SourceId source, const LaneSpec& spec) {
  out_.define(LaneInfo{LaneId{lane_count_}, source, spec});
  return LaneId{lane_count_++};
}

void View::introduce(const LaneInfo& lane, const Account& account) {
  Lane& own = at(lanes_, lane.id);
  if (lane.spec.kind == LaneKind::kMarkers) {
    own.id = account.marker_lane;
  } else if (!account.pooled) {
    own.id = add_lane(account.status.source, lane.spec);
  } else {
    // A pooled account's lanes serve one writer after another, as the merger's do.
    own.spares = &spare_lanes_[{account.status.source, lane.spec.kind}];
    if (own.spares->empty()) own.spares->push_back(add_lane(account.status.source, {lane.spec.kind}));
    own.id = own.spares->back();
    own.spares->pop_back();
  }
}

// For a lane of the merger's that will have no more records.
void View::retire(Lane& lane) {
  if (lane.id && lane.spares != nullptr) lane.spares->push_back(*lane.id);
  lane = {};
}

SchemaId View::introduce(SchemaId schema) {
  std::optional<SchemaId>& known = at(schemas_, schema);
  if (!known) {
    known = SchemaId{schema_count_++};
    out_.define(SchemaInfo{*known, all_.schema(schema)});
  }
  return *known;
}

void View::name_thread_of(const Event& event, const SourceInfo& source) {
  const ThreadName* thread = all_.thread(source.machine, event.tid);
  if (has_all_threads() || thread == nullptr || thread->pid != source.pid) return;
  if (std::exchange(named_[thread_key(source.machine, event.tid)], *thread) != *thread)
    out_.define(ThreadInfo{machines_.at(source.machine), *thread});
}

void View::define_thread(const ThreadInfo& info) {
  ++renames_;
  const auto machine = machines_.find(info.machine);
  if (machine == machines_.end()) return;
  if (has_all_threads() ||
      (info.thread.withdrawn() && named_.erase(thread_key(info.machine, info.thread.tid)) > 0))
    out_.define(ThreadInfo{machine->second, info.thread});
}

// A lane could wait for its first record. Taking it at once keeps the merger's ids where the session sees
// every source, and then batches pass with no copy.
void View::define_lane(const LaneInfo& lane) {
  retire(at(lanes_, lane.id));
  const std::optional<SourceId> account = at(sources_, lane.source).account;
  if (account && !accounts_[raw(*account)].pooled) introduce(lane, accounts_[raw(*account)]);
}

void View::define_vcpu(VcpuInfo vcpu) {
  if (!machines_.contains(vcpu.machine)) return;
  vcpu.machine = machines_[vcpu.machine];
  const std::vector<VcpuInfo>& known = out_.catalog().vcpus();
  if (std::find(known.begin(), known.end(), vcpu) == known.end()) out_.define(vcpu);
}

View::Account& View::touch(SourceId account) {
  if (!std::exchange(accounts_[raw(account)].changed, true)) changed_.push_back(account);
  return accounts_[raw(account)];
}

void View::book(Account& account, uint64_t Ledger::*fate, uint64_t count) {
  for (Ledger* ledger : {&account.status.ledger, &total_}) {
    ledger->*fate += count;
    ledger->produced += count;
  }
}

// Records and losses are booked as they come by. The rest is known only from here.
void View::take_status(const SourceStatus& status) {
  Source& source = at(sources_, status.source);
  if (!source.account) return;
  Account& account = touch(*source.account);
  for (const auto fate : {&Ledger::discarded, &Ledger::malformed})
    book(account, fate, status.ledger.*fate - source.seen.*fate);
  source.lost_due =
      static_cast<int64_t>(static_cast<uint64_t>(source.lost_due) + status.ledger.lost - source.seen.lost);
  source.seen = status.ledger;
  SourceStatus own = status;
  own.source = account.status.source;
  own.ledger = account.status.ledger;
  // A source that has ended in good order is said to have ended after its last record and loss.
  if (count_is_known(own.ending) && (status.ledger.in_flight() > 0 || source.lost_due > 0))
    own.ending = Ending::kRunning;
  if (account.pooled) {
    own = account.status;
    own.clock_method = "various";
    own.max_error = std::max(own.max_error, status.max_error);
    own.median_error = std::max(own.median_error, status.median_error);
    if (status.ending >= Ending::kVanished) own.ending = std::max(own.ending, Ending::kVanished);
  } else if (account.status.ending == Ending::kRunning && own.ending != Ending::kRunning) {
    const SourceInfo& info = out_.catalog().source(own.source);
    ++ended_[{info.machine, info.name}];
  }
  account.status = std::move(own);
}

// A marker can come after the status that ends its source, and is then what that ending has waited for.
void View::take_loss(SourceId source, uint64_t count) {
  Source& state = sources_[raw(source)];
  book(accounts_[raw(*state.account)], &Ledger::lost, count);
  state.lost_due = static_cast<int64_t>(static_cast<uint64_t>(state.lost_due) - count);
  if (all_.status(source).ending != Ending::kRunning) take_status(all_.status(source));
}

void View::define(const Definition& definition, Room room) {
  std::visit(Overloaded{
                 [&](const MachineInfo& machine) {
                   if (machines_.contains(machine.id)) define_machine(machine);
                   if (filter().shows(machine.name)) introduce(machine);
                 },
                 [&](const SourceInfo& source) {
                   at(sources_, source.id) = {};
                   introduce(source, {source.id});
                 },
                 [&](const LaneInfo& lane) { define_lane(lane); },
                 [&](const SchemaInfo& added) {
                   if (filter().names(added.schema)) introduce(added.id);
                 },
                 [&](const ThreadInfo& thread) { define_thread(thread); },
                 [&](const SourceStatus& status) { take_status(status); },
                 [&](ClockKnot knot) {
                   const std::optional<SourceId> account = at(sources_, knot.source).account;
                   if (room != Room::kPlenty || !account) return;
                   knot.source = *account;
                   out_.define(knot);
                 },
                 [&](const VcpuInfo& vcpu) { define_vcpu(vcpu); },
                 [](const TraceInfo&) {},
             },
             definition);
}

bool View::passes(const SourceInfo& source, const Event& event, bool side) {
  while (!side && periods_.size() > 1 && periods_[1].from <= event.time) periods_.pop_front();
  if (!side) return periods_.front().filter.passes(all_, source, event);
  return std::any_of(periods_.begin(), periods_.end(),
                     [&](Period& period) { return period.filter.passes(all_, source, event); });
}

// Books the event, and returns it with the session's ids if it is to be passed on.
std::optional<Event> View::judge(const Event& event, bool side, Room room) {
  const LaneInfo& lane = all_.lane(event.lane);
  const std::optional<SourceId> account_id = at(sources_, lane.source).account;
  if (!account_id) return std::nullopt;
  const SourceInfo& source = all_.source(lane.source);
  const bool marker = raw(event.schema) < kMarkers;
  if (!marker && !passes(source, event, side)) return std::nullopt;
  Account& account = touch(*account_id);
  if (marker) {
    if (event.schema == SchemaId{raw(Marker::kLost)}) take_loss(lane.source, event.payload[0]);
    // There can be one of these for each record.
    if (event.schema == SchemaId{raw(Marker::kRetrograde)} && room != Room::kPlenty) return std::nullopt;
  } else {
    const bool late = event.route == Route::kLate;
    account.status.ledger.late += late ? 1 : 0;
    account.status.ledger.deferred += event.route == Route::kDeferred ? 1 : 0;
    account.recent_words += kHeaderWords + event.payload_words;
    const bool fits = room == Room::kPlenty || (room == Room::kTight && account.recent_words <= heavy_words_);
    const auto fate = late && drop_late_ ? &Ledger::dropped_late : fits ? &Ledger::written : &Ledger::lost;
    book(account, fate, 1);
    account.unmarked_loss += fate == &Ledger::lost ? 1 : 0;
    if (fate != &Ledger::written) return std::nullopt;
  }
  Lane& own = at(lanes_, event.lane);
  if (!own.id) introduce(lane, account);
  if (const std::pair now{event.tid, renames_}; std::exchange(own.named, now) != now)
    name_thread_of(event, source);
  Event copy = event;
  copy.lane = *own.id;
  copy.schema = introduce(event.schema);
  return copy;
}

std::span<const Event> View::choose(std::span<const Event> events, bool side, Room room) {
  if (!side && room == Room::kPlenty && periods_.size() == 1) return choose_quickly(events);
  chosen_.clear();
  for (const Event& event : events) {
    if (const std::optional<Event> own = judge(event, side, room)) chosen_.push_back(*own);
  }
  return chosen_;
}

void View::book(Shortcut& shortcut) {
  Account& account = accounts_[raw(shortcut.account)];
  book(account, &Ledger::written, shortcut.records);
  account.recent_words += shortcut.records * kHeaderWords + shortcut.payload_words;
  shortcut = {};
}

// Takes the events that fit from the start of `events`, and returns the first that does not. If the
// shortcut changes their ids, the record that made it has started the copying.
inline const Event* View::follow(Shortcut& shortcut, std::span<const Event> events, Event*& copy) {
  const Shortcut known = shortcut;
  const Event* at = events.data();
  uint32_t payload_words = 0;
  do {
    __builtin_prefetch(reinterpret_cast<const char*>(at) + kReadAheadBytes);
    payload_words += at->payload_words;
    if (copy != nullptr) {
      *copy = *at;
      copy->lane = known.own_lane;
      copy->schema = known.own_schema;
      ++copy;
    }
  } while (++at != events.data() + events.size() && known.fits(*at));
  shortcut.records += static_cast<uint32_t>(at - events.data());
  shortcut.payload_words += payload_words;
  return at;
}

// Judges only the first of the records that are alike. It returns `events` itself if all pass unchanged.
std::span<const Event> View::choose_quickly(std::span<const Event> events) {
  chosen_.resize(events.size());
  Event* next = nullptr;  // Nothing is copied until an event is dropped or changed.
  const Event* const end = events.data() + events.size();
  for (const Event* at = events.data(); at != end;) {
    const Event& event = *at;
    Shortcut& shortcut =
        shortcuts_[(raw(event.lane) * 9 + raw(event.schema) * 73 + static_cast<uint32_t>(event.tid)) %
                   kShortcuts];
    if (shortcut.fits(event)) [[likely]] {
      at = follow(shortcut, {at, end}, next);
      continue;
    }
    ++at;
    const std::optional<Event> own = judge(event, false, Room::kPlenty);
    if (next == nullptr && (!own || own->lane != event.lane || own->schema != event.schema))
      next = std::copy(events.data(), &event, chosen_.data());
    if (!own) continue;
    if (next != nullptr) *next++ = *own;
    if (raw(event.schema) < kMarkers || event.route != Route::kOrdered) continue;
    if (shortcut.lane_and_schema == UINT64_MAX) {
      used_shortcuts_.push_back(&shortcut);
    } else {
      book(shortcut);
    }
    shortcut = {Shortcut::key_of(event), event.tid, out_.catalog().lane(own->lane).source, own->lane,
                own->schema};
  }
  for (Shortcut* shortcut : used_shortcuts_) book(*shortcut);
  used_shortcuts_.clear();
  return next == nullptr ? events : std::span<const Event>(chosen_.data(), next);
}

void View::write(const SharedBatch& batch, Room room) {
  all_ = batch->catalog;
  for (const Definition& definition : batch->definitions) define(definition, room);
  out_.write_side(choose(batch->side, true, room));
  const std::span<const Event> chosen = choose(batch->events, false, room);
  if (!chosen.empty()) out_.forward(batch, chosen);
  out_.send();
}

void View::mark(Marker marker, const Account& account, Nanos time, std::initializer_list<Value> values) {
  EventBuffer buffer;
  buffer.push({time, 0ns, nullptr, account.marker_lane, SchemaId{raw(marker)}, kNoTid, 0, Route::kOrdered},
              values);
  out_.write(buffer.events());
}

void View::settle(Nanos horizon, Room room) {
  heavy_words_ = kLightWords;
  for (const SourceId id : changed_)
    heavy_words_ = std::max(heavy_words_, (accounts_[raw(id)].recent_words /= 2) / 2);
  if (room == Room::kNone) return;
  const std::vector<SourceId> changed = std::exchange(changed_, {});
  for (const SourceId id : changed) {
    Account& account = accounts_[raw(id)];
    account.changed = false;
    if (const uint64_t count = std::exchange(account.unmarked_loss, 0))
      mark(Marker::kLost, account, horizon, {count, "slow output"});
  }
  for (const SourceId id : changed) out_.define(accounts_[raw(id)].status);
  out_.reach(horizon);
}

void View::end(Nanos horizon, const std::vector<std::string>& silent) {
  for (const SourceInfo& source : all_.sources()) {
    const Source& state = at(sources_, source.id);
    if (!state.account) continue;
    // The marker for what a program took with it can lie just past the session's end.
    if (state.lost_due > 0 && all_.status(source.id).ending != Ending::kRunning) {
      const auto count = static_cast<uint64_t>(state.lost_due);
      mark(Marker::kLost, touch(*state.account), horizon, {count, "source ended"});
      take_loss(source.id, count);
    }
    if (accounts_[raw(*state.account)].status.ending != Ending::kRunning) continue;
    const bool unheard = std::count(silent.begin(), silent.end(), all_.machine(source.machine).name) > 0;
    touch(*state.account).status.ending = unheard ? Ending::kVanished : Ending::kStopped;
  }
  // The merger may have given the ids of all of a pool's programs to others.
  for (const auto& [name, pool] : pools_) {
    if (accounts_[raw(pool)].status.ending == Ending::kRunning) touch(pool).status.ending = Ending::kStopped;
  }
  settle(horizon, Room::kPlenty);
  out_.finish();
  periods_.clear();
  sources_.clear();
  std::ranges::for_each(lanes_, retire);
  with_threads_.clear();
}

}  // namespace hvtrace
