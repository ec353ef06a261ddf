// The one tracker of what is behind a wake-up. The record names the thread that was on the CPU, but in an
// interrupt that thread has nothing to do with it.
#pragma once

#include "model/event_roles.hpp"

namespace hvtrace {

enum class WakeReason : uint8_t {
  kUnknown,
  kThread,         // The record's own thread, or a softirq inside that thread's own send.
  kThreadOrTimer,  // The record has no context, and a timer's interrupt has no record.
  kTimer,
  kDisk,
  kNetwork,
  kDevice,  // Any other interrupt.
};

struct Wake {
  WakeReason reason = WakeReason::kUnknown;
  std::optional<size_t> request{};  // The block request that had just been completed on this CPU.
  std::string_view interrupt{};     // The handler's name. It lasts until the next update.
};

// For one CPU.
class WakeTracker {
 public:
  // `sees_interrupts`: whether the machine's interrupts and softirqs are recorded.
  explicit WakeTracker(bool sees_interrupts) : sees_interrupts_(sees_interrupts) {}

  // Takes the CPU's records in order. `completed` is what the BlockTracker made of this one.
  void update(const Catalog& catalog, const Event& event, const EventRole& role,
              std::optional<size_t> completed);
  // Call it after update().
  Wake explain(const Event& event, const EventRole::Waking& fields) const;

 private:
  Wake explain_interrupt() const;
  Wake explain_softirq() const;

  bool sees_interrupts_;
  bool in_handler_ = false;
  std::string handler_;  // The current one, or the last.
  std::optional<uint64_t> softirq_;
  bool sending_ = false;  // The running thread has queued a packet, and no device has interrupted since.
  std::optional<size_t> completed_;
  Nanos completed_at_{};
};

}  // namespace hvtrace
