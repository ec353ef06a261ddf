// Numbered frames that the host has not acknowledged, kept so that they can be sent again.
#pragma once

#include <deque>
#include <string>

#include "wire/frame_channel.hpp"

namespace hvtrace::agent {

class Outbox {
 public:
  void push(const wire::Report& report) {
    const size_t bytes = payloads_.emplace_back(wire::encode(report)).size();
    bytes_ += bytes;
    fresh_bytes_ += bytes;
  }

  // Sends what has not been sent since the last rewind, in as few writes as the stream allows. Each write to
  // a virtio port makes the guest leave for the hypervisor.
  void send(wire::FrameChannel& channel, wire::LinkId link) {
    std::string frames;
    for (; sent_ < acknowledged_ + payloads_.size(); ++sent_)
      wire::append_frame(frames, {link, sent_ + 1, payloads_[sent_ - acknowledged_]});
    channel.send(frames);
    fresh_bytes_ = 0;
  }

  void acknowledge(uint64_t number) {
    for (; acknowledged_ < number && !payloads_.empty(); ++acknowledged_) {
      bytes_ -= payloads_.front().size();
      payloads_.pop_front();
    }
    sent_ = std::max(sent_, acknowledged_);
  }

  void rewind() { sent_ = acknowledged_; }
  size_t bytes() const { return bytes_; }
  // How much has been pushed since the last send().
  size_t fresh_bytes() const { return fresh_bytes_; }

 private:
  std::deque<std::string> payloads_;
  size_t bytes_ = 0;
  size_t fresh_bytes_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t sent_ = 0;
};

}  // namespace hvtrace::agent
