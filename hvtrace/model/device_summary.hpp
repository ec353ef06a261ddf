// How busy each device and each of its queues was, with what, and when a device stood idle.
#pragma once

#include <functional>
#include <map>

#include "model/device_ids.hpp"
#include "model/distribution.hpp"
#include "model/flows.hpp"
#include "model/owned_event.hpp"

namespace hvtrace {

// A time in which a device ran nothing, between two commands.
struct IdleGap {
  Nanos start{};
  Nanos end{};
  LaneId lane{};  // Of the command that ended it.
};

class DeviceSummary {
 public:
  static constexpr size_t kLongestGapsKept = 5;

  struct Kernel {
    uint64_t count = 0;
    Nanos total{};
    Nanos longest{};
  };
  struct Use {
    Nanos first_to_last() const { return busy_until - first_start; }

    uint64_t commands = 0;
    Nanos busy{};  // Commands that overlap count once.
    Nanos first_start = kNever;
    Nanos busy_until = -kNever;
    size_t open = 0;  // Begins that have not ended.
    Distribution delays;
    std::map<std::string, Kernel> kernels;  // With the parts of commands, such as Vulkan's labels.
  };
  // With all the processes that use it.
  struct Device : Use {
    SourceId source{};                  // The first of its sources.
    std::vector<IdleGap> longest_gaps;  // The longest first.
  };

  // It counts what starts from `from` to `to`. `on_gap` is told of each gap that a submitted command ends.
  DeviceSummary(const Catalog& catalog, Nanos from, Nanos to, std::function<void(const IdleGap&)> on_gap)
      : catalog_(catalog), from_(from), to_(to), on_gap_(std::move(on_gap)) {}

  // Takes the whole stream, in order.
  void add(std::span<const Event> events);

  // If set, it is told of each command and each part of one: its first record, its length, and its time in
  // the queue.
  std::function<void(const Event&, Nanos, std::optional<Nanos>)> on_command;

  const std::map<LaneId, Use>& queues() const { return queues_; }
  const std::map<DeviceId, Device>& devices() const { return devices_; }

 private:
  void add_on_queue(const Event& event, const EventRole& role);
  void note_gap(Device& device, const Event& event, const EventRole& role);
  void count(Use& use, const Event& event, const EventRole& role, Nanos duration);
  std::optional<Nanos> delay_of(const Event& event, const EventRole& role) const;

  const Catalog& catalog_;
  Nanos from_;
  Nanos to_;
  std::function<void(const IdleGap&)> on_gap_;
  EventRoles roles_{catalog_};
  DeviceIds ids_{catalog_};
  FlowTracker flows_;
  SliceTracker<OwnedEvent> open_{catalog_, kAnyDepth};
  SampleBudget budget_;
  std::map<LaneId, Use> queues_;
  std::map<DeviceId, Device> devices_;
  std::unordered_set<SourceId> have_run_;
  std::unordered_set<DeviceId> in_doubt_;  // Commands of theirs were lost since their last.
};

}  // namespace hvtrace
