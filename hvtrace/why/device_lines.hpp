// The part of a timeline that comes from programs and devices: commands, who submitted them, and who waited.
#pragma once

#include <list>

#include "model/flows.hpp"
#include "why/census.hpp"
#include "why/timeline.hpp"

namespace hvtrace::why {

class DeviceLines {
 public:
  // The catalog follows the stream. `subjects` are as for read_timeline().
  DeviceLines(const Catalog& catalog, Timeline& line, std::span<const Subject* const> subjects);

  // Takes the window's records in order, but for the kernels' instants.
  void add(const Event& event, const EventRole& role, MachineId machine, bool on_queue);
  void finish();

 private:
  struct Followed {
    Followed(const Catalog& catalog, size_t index, const SliceAt& at)
        : subject(index),
          until(at.start + at.duration),
          tracker(catalog, at.machine, at.tid, at.start, at.flow) {}

    size_t subject;
    Nanos until;
    RequestTracker tracker;
  };
  struct Submission {
    ThreadRef thread;
    Nanos time{};
    bool must_have_span = false;  // A layer has promised one, and none has come so far.
  };

  void add_slice(const Event& event, const EventRole& role, MachineId machine);
  void add_span_on_queue(const Event& event, const EventRole& role, MachineId machine,
                         std::vector<size_t> linked);

  const Catalog& catalog_;
  Timeline& line_;
  DeviceIds ids_{catalog_};
  bool keeps_all_slices_ = false;
  SliceTracker<size_t> open_{catalog_, kAnyDepth};  // Each with its index among its thread's.
  std::list<Followed> followed_;
  std::unordered_map<uint64_t, Submission> submissions_;  // By flow.
};

// Who submitted the command that ended an idle gap, and when. The timeline has the gap's end.
Feeding feeding_of(const Timeline& timeline, const Subject& gap);

}  // namespace hvtrace::why
