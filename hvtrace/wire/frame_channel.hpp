// Frames over a descriptor, on an event loop.
#pragma once

#include <functional>
#include <memory>

#include "base/event_loop.hpp"
#include "base/peer_socket.hpp"
#include "wire/frame.hpp"

namespace hvtrace::wire {

class FrameChannel {
 public:
  // Either callback may destroy the channel. `on_closed` comes once, never from inside send().
  FrameChannel(EventLoop& loop, Fd fd, std::function<void(const Frame&)> on_frame,
               std::function<void()> on_closed);
  ~FrameChannel();

  // Takes an encoded frame. Never blocks.
  void send(std::string_view bytes);
  // For `on_frame`. After this frame, the channel keeps reading for up to `patience` before it sleeps.
  void expect_more(Nanos patience) { patience_ = patience; }
  size_t unsent_bytes() const { return unsent_.size(); }
  // When the bytes that completed the present frame were read, on the continuous clock.
  Nanos received_at() const { return received_at_; }

 private:
  void receive();
  bool receive_once();
  size_t write_some(std::string_view bytes);
  void write_unsent();

  EventLoop& loop_;
  PeerSocket fd_;
  std::function<void(const Frame&)> on_frame_;
  std::function<void()> on_closed_;
  FrameDecoder decoder_;
  std::string unsent_;
  Nanos received_at_{};
  Nanos patience_{};
  std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  EventLoop::Handle readable_;
  EventLoop::Handle writable_;
};

}  // namespace hvtrace::wire
