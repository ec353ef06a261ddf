// What the demo's guest and host say to each other on their virtio-serial port.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace demo {

inline constexpr const char* kPortName = "org.hvtrace.demo.0";

// With --incident, the guest tells `hvtrace demo` on a second port when to act, and gets each cue back.
inline constexpr const char* kCuePortName = "org.hvtrace.demo.1";
enum class Cue : char { kBegin = 'b', kEnd = 'e' };
inline constexpr int kHostHogs = 16;

// About what an incident adds to a request that it strikes.
inline constexpr std::chrono::milliseconds kDelay{200};

inline bool is_unlucky(uint32_t request) { return request % 40 == 10; }

// Empty in the plain demo.
inline std::string_view incident_name() {
  const char* name = std::getenv("DEMO_INCIDENT");
  return name == nullptr ? "" : name;
}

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
