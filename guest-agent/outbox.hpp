// Numbered frames that the host has not acknowledged, kept so that they can be sent again.
#pragma once

#include <deque>
#include <string>

#include "wire/frame_channel.hpp"

namespace hvtrace::agent {

class Outbox {
 public:
  void push(const wire::Report& report) { bytes_ += payloads_.emplace_back(wire::encode(report)).size(); }

  // Sends what has not been sent since the last rewind.
  void send(wire::FrameChannel& channel, wire::LinkId link) {
    for (; sent_ < acknowledged_ + payloads_.size(); ++sent_) {
      channel.send(wire::encode_frame({link, sent_ + 1, payloads_[sent_ - acknowledged_]}));
    }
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

 private:
  std::deque<std::string> payloads_;
  size_t bytes_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t sent_ = 0;
};

}  // namespace hvtrace::agent
