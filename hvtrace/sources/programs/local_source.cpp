#include "sources/programs/local_source.hpp"

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/overloaded.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace {
namespace {

// A source that never stops talking must not keep the loop from the others.
constexpr int kPacketsPerTurn = 32;
// Nor may it keep the loop busy: past this many bytes in a period, its messages wait in its socket.
constexpr size_t kAllowanceBytes = size_t{2} << 20;
constexpr size_t kPacketCost = size_t{4} << 10;
constexpr Nanos kAllowancePeriod = 100ms;
constexpr Nanos kWarningPeriod = 10s;
// Rings are looked at between flushes, and more often while one is filling.
constexpr Nanos kQuietPoll = 5ms;
constexpr Nanos kBusyPoll = 500us;
// A source that can wake the collector is polled only for this long after its start, a new thread or a
// filling ring. More of the same is likely then, and a timer is quicker than a wake-up.
constexpr Nanos kAwakeTime = 50ms;

}  // namespace

LocalSource::LocalSource(SourceContext& context, Shared& shared, ConnectionId connection, PeerSocket socket,
                         const local::Configure& configuration)
    : context_(context),
      shared_(shared),
      connection_(connection),
      socket_(std::move(socket)),
      pid_{peer_of(socket_.fd()).pid},
      user_{peer_of(socket_.fd()).uid},
      namespaces_(pid_) {
  configure(configuration);
  listen();
}

void LocalSource::listen() {
  listening_ = listening_ || shared_.sockets.add(socket_.fd(), connection_);
  if (listening_) return;
  registered() ? expel("the kernel has no room to watch its socket")
               : turn_away(RefusalCause::kNoDescriptors);
}

void LocalSource::stop_listening() {
  if (std::exchange(listening_, false)) shared_.sockets.remove(socket_.fd());
}

// The program connects again in a second.
void LocalSource::turn_away(RefusalCause cause) {
  shared_.refusals.note(cause, pid_, user_);
  close();
}

void LocalSource::unregister() {
  if (std::exchange(reader_, nullptr)) --shared_.registered;
}

void LocalSource::close() {
  stop_listening();
  resending_.reset();
  socket_.reset();
}

void LocalSource::expel(const std::string& reason) {
  if (registered()) {
    context_.report(wire::SourceEnded{id_, Ending::kExpelled, reason});
  } else {
    shared_.refusals.note(RefusalCause::kBadRegistration, pid_, user_, reason);
  }
  if (configuration_.recording && absolute_now() >= shared_.next_warning) {
    shared_.next_warning = absolute_now() + kWarningPeriod;
    context_.report(
        wire::Warning{"a source of process " + std::to_string(raw(pid_)) + " was expelled: " + reason});
  }
  unregister();
  leaving_.reset();
  close();
}

template <class Action>
void LocalSource::guarded(Action action) {
  try {
    action();
  } catch (const ProtocolError& error) {
    expel(error.what());
  }
}

void LocalSource::configure(const local::Configure& configuration) {
  if (configuration.recording && !configuration_.recording) {
    ++configuration_.serial;
    configuration_.ring_bytes = configuration.ring_bytes;
  }
  configuration_.recording = configuration.recording;
  configuration_.patterns = configuration.patterns;
  configuration_.cycles = configuration.recording && shared_.cycles.usable();
  configuration_.other_pid_space = namespaces_.has_other_pids();
  if (configuration_.cycles) shared_.cycles.sample();
  send_configuration();
}

// A source that is not reading gets the latest one when it does again.
void LocalSource::send_configuration() {
  if (!socket_) return;
  const bool full =
      !send_packet(socket_.fd(), local::encode(local::ToSource{configuration_})) && errno == EAGAIN;
  resending_ = full ? context_.loop.after(kAllowancePeriod, [this] { send_configuration(); }) : nullptr;
}

void LocalSource::describe() {
  describing_ = send_packet(socket_.fd(), local::encode(local::ToSource{local::Describe{}}));
}

bool LocalSource::may_receive() {
  if (!listening_) return false;
  const Nanos now = absolute_now();
  if (now >= allowance_ends_) {
    allowance_ends_ = now + kAllowancePeriod;
    allowance_used_ = 0;
  }
  if (allowance_used_ < kAllowanceBytes) return true;
  stop_listening();
  resuming_ = context_.loop.after(allowance_ends_ - now, [this] {
    if (socket_ && !leaving_) listen();
  });
  return false;
}

void LocalSource::receive() {
  for (int turn = 0; turn < kPacketsPerTurn && may_receive(); ++turn) {
    PeerPacket packet = socket_.receive();
    if (packet.status == Packet::Status::kNone) return;
    allowance_used_ += kPacketCost + packet.bytes.size();
    guarded([&] {
      if (packet.status == Packet::Status::kReceived)
        return handle(packet.bytes, packet.passed.take_memory());
      if (packet.no_room && !registered()) return turn_away(RefusalCause::kNoDescriptors);
      // Its rings are still being written, so its count cannot be known.
      if (packet.no_room) throw ProtocolError("there is no room for a descriptor that it passed");
      close();
      if (registered()) begin_leaving(reader_->exited() ? Ending::kUnregistered : Ending::kDied);
    });
  }
}

void LocalSource::handle(std::string_view bytes, Fd passed) {
  std::vector<local::FromSource> messages = local::decode_from_source(bytes);
  if (messages.size() > 1) throw ProtocolError("it sent several messages in one packet");
  const Overloaded handlers{
      [&](local::Register& request) { admit(request, std::move(passed)); },
      [&](local::Samples& part) {
        if (samples_.size() + part.samples.size() > local::kMaxSamplesPerRound)
          throw ProtocolError("it sent too many clock samples");
        if (registered()) samples_.insert(samples_.end(), part.samples.begin(), part.samples.end());
      },
      [&](local::Flushed& answer) {
        if (const auto asked = std::exchange(flush_asked_, std::nullopt)) finish_flush(*asked, answer);
      },
      [&](local::Goodbye) {
        const bool wanted = configuration_.recording && configuration_.serial == registration_.serial;
        if (registered()) begin_leaving(wanted ? Ending::kUnregistered : Ending::kStopped);
      },
      [&](local::NewThread) {
        if (registered()) reader_->identify_threads();
      },
      [&](local::Wake) { stay_awake(); },
      [&](local::Missed missed) {
        shared_.refusals.note(missed.no_buffers ? RefusalCause::kNoBuffers : RefusalCause::kNoAnswer, pid_,
                              user_);
      },
      [&](local::Description& known) {
        if (std::exchange(describing_, false))
          context_.report(wire::Listing{known.name, std::move(known.events), {}, user()});
      },
  };
  if (!messages.empty()) std::visit(handlers, messages.front());
}

void LocalSource::admit(const local::Register& request, Fd arena) {
  if (registered()) throw ProtocolError("it registered twice");
  if (!configuration_.recording || request.serial != configuration_.serial) return;
  if (request.serial == registration_.serial) throw ProtocolError("it registered twice");
  if (request.ring_bytes != configuration_.ring_bytes)
    throw ProtocolError("its rings are not of the size asked for");
  if (!request.clock.valid() || request.role < SourceRole::kProcess)
    throw ProtocolError("its clock or its role is impossible");
  if (shared_.registered >= shared_.most_registered) return turn_away(RefusalCause::kTooManyPrograms);
  if (arena.get() >= shared_.first_reserved_fd) return turn_away(RefusalCause::kNoDescriptors);
  errno = 0;
  std::optional<Arena> attached = Arena::attach(std::move(arena), request.ring_bytes);
  if (!attached && errno == ENOMEM)
    throw ProtocolError("hvtrace cannot map its buffers; raise `ulimit -v` or vm.max_map_count");
  if (!attached)
    throw ProtocolError("its shared memory is missing, of the wrong size, or not sealed against shrinking");
  registration_ = request;
  registration_.name = request.name.substr(0, kMaxNameBytes);
  id_ = context_.next_id();
  const bool machine_time = request.clock.is_machine_time();
  Translator translator(namespaces_, machine_time ? namespaces_.time_offset() : 0ns,
                        machine_time && request.role == SourceRole::kProcess ? &shared_.cycles : nullptr);
  reader_ = std::make_unique<ArenaReader>(std::move(*attached), id_, std::move(translator), context_.report);
  ++shared_.registered;
  shared_.refusals.forget(pid_);
  context_.report(wire::SourceAdded{id_, registration_.name, request.role, pid_, request.clock, user_});
  stay_awake();
}

void LocalSource::stay_awake() {
  awake_until_ = absolute_now() + kAwakeTime;
  shared_.awake.insert(connection_);
  shared_.wants_poll = true;
}

void LocalSource::flush(Nanos now) {
  // It may have registered, and written, before `now`.
  if (!registered() && configuration_.recording) receive();
  if (!registered() || flush_asked_) return;
  if (configuration_.cycles && !shared_.cycles.usable()) {
    configuration_.cycles = false;
    send_configuration();
  }
  if (!registration_.answers_flush) {
    guarded([&] { finish_flush(now, {}); });
  } else if (!leaving_ && send_packet(socket_.fd(), local::encode(local::ToSource{local::Flush{}}))) {
    flush_asked_ = now;
  }
}

void LocalSource::finish_flush(Nanos asked, const local::Flushed& answer) {
  const Nanos settled = reader_->drain_up_to(asked);
  report_samples();
  if (reader_->backlog()) {
    stay_awake();
  } else if (!shared_.awake.contains(connection_)) {
    // A writer may have cleared the flag, and failed to send its message.
    reader_->set_sleeping(true);
  }
  // Only a process's lanes tell how far they have been taken.
  if (reader_->backlog() && (registration_.answers_flush || registration_.trails)) return;
  const Nanos previous = std::exchange(previous_flush_, settled);
  if (answer.holds_back) {
    const bool machine_time = !answer.own_clock || registration_.clock.is_machine_time();
    const Ticks ticks =
        machine_time ? without_offset(answer.watermark, namespaces_.time_offset()) : answer.watermark;
    context_.report(wire::SourceWatermark{id_, ticks, answer.own_clock});
  } else {
    context_.report(
        wire::SourceWatermark{id_, as_ticks(std::max(0ns, registration_.trails ? previous : settled))});
  }
}

void LocalSource::report_samples() {
  for (ClockSample& sample : samples_) {
    for (Nanos* side : {&sample.before, &sample.after}) {
      if (std::chrono::abs(*side) != kNever)
        *side = std::clamp(*side - namespaces_.time_offset(), -kNever, kNever);
    }
  }
  if (!samples_.empty()) context_.report(wire::ClockSamples{id_, std::exchange(samples_, {})});
}

Nanos LocalSource::poll() {
  if (!registered()) return kNever;
  bool filling = false;
  const Nanos now = absolute_now();
  const bool sleeps = registration_.wakes && now >= awake_until_;
  guarded([&] {
    // Before the last look, so that whatever that misses wakes us.
    reader_->set_sleeping(sleeps);
    filling = reader_->drain_filling();
    if (leaving_ && !reader_->backlog()) finish_leaving();
  });
  if (!registered()) {
    // Not from here, where the collector is going through its sources.
    resuming_ = context_.loop.after(0ns, [this] { context_.on_change(); });
  }
  if (filling) awake_until_ = now + kAwakeTime;
  return filling ? kBusyPoll : sleeps ? kNever : kQuietPoll;
}

// poll() goes on with it, if the rings hold more than a turn takes.
void LocalSource::begin_leaving(Ending ending) {
  flush_asked_.reset();
  leaving_ = ending;
  reader_->seal();
  report_samples();
  if (reader_->backlog()) {
    stop_listening();
    stay_awake();
  } else {
    finish_leaving();
  }
}

void LocalSource::finish_leaving() {
  reader_->finish();
  unregister();
  context_.report(wire::SourceEnded{id_, *std::exchange(leaving_, std::nullopt)});
  if (socket_) listen();
}

void LocalSource::leave(Ending ending) {
  guarded([&] {
    if (registered() && !leaving_) begin_leaving(ending);
    if (registered()) finish_leaving();
  });
}

}  // namespace hvtrace
