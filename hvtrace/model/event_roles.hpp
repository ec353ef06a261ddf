// What an event means to the trackers. This is the one place that knows the kernel's events by name.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "record/catalog.hpp"
#include "record/facts.hpp"

namespace hvtrace {

inline Tid tid_in(const Event& event, size_t field) {
  return Tid{static_cast<int32_t>(event.integer(field))};
}

// The meaning of one schema, and the indices of the fields that carry it.
struct EventRole {
  // The event's own thread leaves its CPU.
  struct Switch {
    Tid next_thread(const Event& event) const { return tid_in(event, next); }
    // The state is 0 or, since Linux 4.14, 0x100 for a thread that could go on running.
    bool leaves_runnable(const Event& event) const { return (event.payload[previous_state] & 0xff) == 0; }
    // State D: it waits for the kernel's own work, such as a disk, and not for something to do.
    bool leaves_blocked(const Event& event) const { return (event.payload[previous_state] & 0xff) == 2; }

    size_t next;
    size_t previous_state;
    std::optional<size_t> next_name;
  };

  // The event's own thread, or an interrupt on its CPU, wakes a thread.
  struct Waking {
    Tid woken_thread(const Event& event) const { return tid_in(event, woken); }

    size_t woken;
    std::optional<size_t> target_cpu;
    std::optional<size_t> context;  // A WakeContext. Release 1.0 did not record it.
  };

  // A thread that does not run is put in another CPU's queue.
  struct Migration {
    size_t thread;
    size_t cpu;
  };

  // A step in the life of a block request.
  struct Block {
    enum class Stage : uint8_t { kQueued, kIssued, kCompleted };

    Stage stage;
    size_t disk;
    size_t sector;
    size_t sectors;
    size_t operation;  // Letters such as "WS".
  };

  // Events that need one field at most, which is `detail`.
  enum class Sign : uint8_t {
    kNone,
    kInterruptBegins,  // The handler's name.
    kInterruptEnds,
    kSoftirqBegins,  // Its number.
    kSoftirqEnds,
    kSendsLocally,  // A packet for this machine, which the next softirq on this CPU delivers.
    kReclaimBegins,
    kReclaimEnds,
    kDirtiesFile,  // Its inode.
    kDirtiesTooMuch,
    kWritesFileBack,  // Its inode.
    kThreadEnds,
    kPageReady,   // KVM tells a guest that a page has come, for which one of its threads sleeps.
    kSample,      // The time that it stands for.
    kStalled,     // A marker: its cause.
    kClockBreak,  // A marker: its gap.
    kAttached,
    kDetached,
  };

  explicit EventRole(const Schema& schema);

  // 0 if the event is part of no flow.
  uint64_t flow_of(const Event& event) const { return flow ? event.payload[*flow] : 0; }

  EventKind kind;
  bool marker = false;
  bool marks_loss = false;
  bool enters_guest = false;
  bool exits_guest = false;
  std::optional<size_t> exit_reason;
  std::optional<size_t> flow;
  std::optional<Switch> switches;
  std::optional<Waking> wakes;
  std::optional<Migration> migrates;
  std::optional<Block> block;
  std::optional<size_t> queued;     // When a device's command was handed to its queue.
  std::optional<size_t> submitter;  // The thread that did that, for a kernel's job.
  std::optional<size_t> waiter;     // The thread that waits, for a span on a queue.
  bool is_part = false;             // Of a command, such as a label in it. It is no further work.
  bool is_device_call = false;      // Of a device's API, and so no work of the program's own.
  bool waits_for_device = false;
  bool promises_span = false;  // A layer's call, whose flow leads to a span unless that was lost or left out.
  std::optional<Fact> fact;    // It then starts with the fields that fact_schemas() gives.
  Sign sign = Sign::kNone;
  size_t detail = 0;
};

// Works out each schema's role once.
class EventRoles {
 public:
  explicit EventRoles(const Catalog& catalog) : catalog_(catalog) {}

  // Valid until the catalog gains a schema.
  const EventRole& of(const Event& event) {
    if (raw(event.schema) >= known_) [[unlikely]]
      learn_schemas();
    return roles_[raw(event.schema)];
  }

 private:
  void learn_schemas();

  const Catalog& catalog_;
  std::vector<EventRole> roles_;  // By schema.
  size_t known_ = 0;              // Its size, which would take a division to find.
};

// Without KVM's entries and exits, nothing says whether a running vCPU is in its guest.
bool has_kvm_events(const Catalog& catalog);

// A CPU of any machine.
using CpuKey = std::pair<MachineId, uint32_t>;

}  // namespace hvtrace
