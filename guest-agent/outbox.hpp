// Numbered frames that the host has not acknowledged, kept so that they can be sent again.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "introductions.hpp"
#include "wire/frame_channel.hpp"

namespace hvtrace::agent {

class Outbox {
 public:
  void push(const wire::Report& report);
  // Sends what has not been sent since the last rewind, in as few writes as the stream allows. Each write to
  // a virtio port makes the guest leave for the hypervisor.
  void send(wire::FrameChannel& channel, wire::LinkId link);
  void acknowledge(uint64_t number);
  void rewind() { sent_ = acknowledged_; }

  // For a host that takes the recording over: the introductions that the last host has acknowledged, and then
  // all that it has not. Answers to that host's requests are left out. `agent` is of the link that ends.
  Outbox for_next_host(AgentId agent) const;

  size_t bytes() const { return bytes_; }
  // How much has been pushed since the last send().
  size_t fresh_bytes() const { return fresh_bytes_; }

 private:
  struct Entry {
    std::string payload;
    std::shared_ptr<const wire::Report> introduction;  // Null for most.
    bool is_answer = false;
  };

  void add(Entry entry);

  std::deque<Entry> entries_;
  Introductions acknowledged_introductions_;
  size_t bytes_ = 0;
  size_t fresh_bytes_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t sent_ = 0;
  uint64_t ever_sent_ = 0;
};

}  // namespace hvtrace::agent
