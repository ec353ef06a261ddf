#include "wire/frame_channel.hpp"

#include <array>
#include <cerrno>

#include "base/machine_clock.hpp"

namespace hvtrace::wire {

FrameChannel::FrameChannel(EventLoop& loop, Fd fd, std::function<void(const Frame&)> on_frame,
                           std::function<void()> on_closed)
    : loop_(loop),
      fd_(std::move(fd)),
      on_frame_(std::move(on_frame)),
      on_closed_(std::move(on_closed)),
      readable_(loop.on_readable(fd_.get(), [this] { receive(); })) {}

FrameChannel::~FrameChannel() { *alive_ = false; }

void FrameChannel::receive() {
  const std::shared_ptr<bool> alive = alive_;
  for (Nanos until{};;) {
    const bool got = receive_once();
    if (!*alive || !readable_) return;
    if (got && patience_ == 0ns) return;
    if (got) until = absolute_now() + std::exchange(patience_, 0ns);
    if (!got && absolute_now() >= until) return;
  }
}

// False if there was nothing to read.
bool FrameChannel::receive_once() {
  std::array<char, size_t{128} << 10> buffer;
  const ssize_t got = fd_.read(buffer);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  received_at_ = continuous_now();
  if (got <= 0) {
    readable_.reset();
    writable_.reset();
    if (const auto closed = std::exchange(on_closed_, nullptr)) closed();
    return true;
  }
  decoder_.feed({buffer.data(), static_cast<size_t>(got)});
  const std::shared_ptr<bool> alive = alive_;
  const auto on_frame = on_frame_;
  while (*alive) {
    const std::optional<Frame> frame = decoder_.next(received_at_);
    if (!frame) break;
    on_frame(*frame);
  }
  return true;
}

// A broken stream takes everything: the reading side is the one that reports it. Programs that use a channel
// ignore SIGPIPE, since a serial port cannot be written with MSG_NOSIGNAL.
size_t FrameChannel::write_some(std::string_view bytes) {
  size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::write(fd_.get(), bytes.data() + done, bytes.size() - done));
    if (sent <= 0) return errno == EAGAIN ? done : bytes.size();
    done += static_cast<size_t>(sent);
  }
  return done;
}

void FrameChannel::send(std::string_view bytes) {
  if (unsent_.empty()) bytes.remove_prefix(write_some(bytes));
  unsent_ += bytes;
  if (!unsent_.empty() && !writable_ && readable_) {
    writable_ = loop_.on_writable(fd_.get(), [this] { write_unsent(); });
  }
}

void FrameChannel::write_unsent() {
  unsent_.erase(0, write_some(unsent_));
  if (unsent_.empty()) writable_.reset();
}

}  // namespace hvtrace::wire
