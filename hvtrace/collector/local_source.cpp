#include "collector/local_source.hpp"

#include "base/error.hpp"
#include "base/overloaded.hpp"
#include "base/unix_socket.hpp"

namespace hvtrace {
namespace {

// So that a source which never stops talking cannot keep the loop from the others.
constexpr int kPacketsPerTurn = 32;

}  // namespace

LocalSource::LocalSource(Context& context, Fd socket, const local::Configure& configuration)
    : context_(context), socket_(std::move(socket)), pid_{peer_of(socket_).pid}, user_{peer_of(socket_).uid} {
  readable_ = context_.loop.on_readable(socket_.get(), [this] {
    receive();
    context_.on_change();
  });
  configure(configuration);
}

template <class Action>
void LocalSource::guarded(Action action) {
  try {
    action();
  } catch (const ProtocolError&) {
    if (registered()) context_.report(wire::SourceEnded{id_, Ending::kExpelled});
    reader_.reset();
    close(Ending::kExpelled);
  }
}

void LocalSource::configure(const local::Configure& configuration) {
  wanted_ = configuration.recording;
  send_packet(socket_, local::encode(local::ToSource{configuration}));
}

void LocalSource::describe() {
  describing_ = send_packet(socket_, local::encode(local::ToSource{local::Describe{}}));
}

void LocalSource::receive() {
  for (int turn = 0; turn < kPacketsPerTurn && !closed(); ++turn) {
    Packet packet = receive_packet(socket_);
    if (packet.status == Packet::Status::kNone) return;
    if (packet.status == Packet::Status::kClosed) {
      return close(registered() && reader_->exited() ? Ending::kUnregistered : Ending::kDied);
    }
    const Overloaded handle{
        [&](local::Register& request) { admit(request, std::move(packet.passed)); },
        [&](local::Samples& part) {
          if (samples_.size() + part.samples.size() > local::kMaxSamplesPerRound)
            throw ProtocolError("samples");
          if (registered()) samples_.insert(samples_.end(), part.samples.begin(), part.samples.end());
        },
        [&](local::Flushed& answer) {
          if (const auto asked = std::exchange(flush_asked_, std::nullopt)) finish_flush(*asked, answer);
        },
        [&](local::Goodbye) { leave(wanted_ ? Ending::kUnregistered : Ending::kStopped); },
        [&](local::Description& known) {
          if (std::exchange(describing_, false))
            context_.report(wire::Listing{known.name, std::move(known.events), {}, user()});
        },
    };
    guarded([&] {
      for (local::FromSource& message : local::decode_from_source(packet.bytes)) std::visit(handle, message);
    });
  }
}

void LocalSource::admit(const local::Register& request, Fd arena) {
  if (registered()) throw ProtocolError("registered twice");
  if (!wanted_) return;
  std::optional<Arena> attached = Arena::attach(std::move(arena), request.ring_bytes);
  if (!attached || !request.clock.valid() || request.role < SourceRole::kProcess)
    throw ProtocolError("bad source");
  registration_ = request;
  id_ = LocalSourceId{context_.next_source++};
  reader_ = std::make_unique<ArenaReader>(std::move(*attached), id_, pid_, context_.report);
  context_.report(wire::SourceAdded{id_, request.name.substr(0, kMaxNameBytes), request.role, pid_,
                                    request.clock, user_});
}

void LocalSource::flush(Nanos now) {
  // It may have registered, and written, before `now`.
  if (!registered()) receive();
  if (!registered() || flush_asked_) return;
  if (!registration_.answers_flush) {
    guarded([&] { finish_flush(now, {}); });
  } else if (send_packet(socket_, local::encode(local::ToSource{local::Flush{}}))) {
    flush_asked_ = now;
  }
}

void LocalSource::finish_flush(Nanos asked, const local::Flushed& answer) {
  const Nanos settled = reader_->drain_up_to(asked);
  report_samples();
  const Nanos previous = std::exchange(previous_flush_, settled);
  if (answer.holds_back) {
    context_.report(wire::SourceWatermark{id_, answer.watermark, answer.own_clock});
  } else {
    context_.report(
        wire::SourceWatermark{id_, as_ticks(std::max(0ns, registration_.trails ? previous : settled))});
  }
}

void LocalSource::report_samples() {
  if (!samples_.empty()) context_.report(wire::ClockSamples{id_, std::exchange(samples_, {})});
}

bool LocalSource::poll() {
  bool filling = false;
  if (registered()) guarded([&] { filling = reader_->drain_filling(); });
  return filling;
}

void LocalSource::leave(Ending ending) {
  flush_asked_.reset();
  if (!registered()) return;
  guarded([&] {
    reader_->drain();
    report_samples();
    reader_.reset();
    context_.report(wire::SourceEnded{id_, ending});
  });
}

void LocalSource::close(Ending ending) {
  leave(ending);
  readable_.reset();
  socket_.reset();
}

}  // namespace hvtrace
