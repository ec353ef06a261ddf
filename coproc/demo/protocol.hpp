// What the demo's guest and host say to each other on their virtio-serial port.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace demo {

inline constexpr const char* kPortName = "org.hvtrace.demo.0";

// Small enough to arrive in one piece.
struct Message {
  enum Kind : uint32_t {
    kGo,  // To the guest: send requests `id` to `last`, with `pause_us` between them.
    kRequest,
    kReply,
    kDone,
  };
  Kind kind = kGo;
  uint32_t id = 0;
  uint32_t last = 0;
  uint32_t pause_us = 0;
};

inline bool send(int fd, const Message& message) {
  return TEMP_FAILURE_RETRY(::write(fd, &message, sizeof message)) == sizeof message;
}

inline bool receive(int fd, Message& message) {
  return TEMP_FAILURE_RETRY(::read(fd, &message, sizeof message)) == sizeof message;
}

}  // namespace demo
