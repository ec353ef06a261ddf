// What one reading of the whole trace tells about it: which events each machine has, where records are
// missing, and the facts of its VMs. Its size does not follow the trace's.
#pragma once

#include "model/page_owners.hpp"
#include "why/periods.hpp"

namespace hvtrace::why {

// The kinds of records that an explanation can use, as bits.
enum Evidence : uint16_t {
  kSwitches = 1 << 0,
  kWakings = 1 << 1,
  kWakeContexts = 1 << 2,
  kInterrupts = 1 << 3,
  kBlockRequests = 1 << 4,
  kGuestEntries = 1 << 5,
  kSamples = 1 << 6,
  kSliceRecords = 1 << 7,
  kOtherKernelRecords = 1 << 8,
};

// A time about which a machine's scheduler says nothing.
struct Gap {
  Nanos start{};
  Nanos end{};
  bool lost = false;  // Otherwise it was not being recorded.
};

struct Coverage {
  bool has(Evidence kind) const { return (evidence & kind) != 0; }

  uint16_t evidence = 0;
  Period recorded{kNever, -kNever};  // From its first record to its last.
  std::vector<Gap> gaps;
  PageOwners page_owners;
};

class Overview {
 public:
  // Every this many records, it notes the time.
  static constexpr size_t kMarkRecords = 8192;

  // The catalog follows the stream, and has all machines and lanes before the first record.
  explicit Overview(const Catalog& catalog) : catalog_(catalog) {}

  // Takes the whole stream, in order.
  void add(std::span<const Event> events);
  void finish();

  const Coverage& machine(MachineId id) const { return machines_[raw(id)]; }
  const VmFacts& facts() const { return facts_; }
  // Whether a begin or an end that belongs with those of this lane may be missing in that period.
  bool may_lack_slices(LaneId lane, Period period) const;
  // The time that lies about `records` before or after `time`, or the end of all time.
  Nanos earlier_by(Nanos time, size_t records) const;
  Nanos later_by(Nanos time, size_t records) const;

 private:
  struct Lane {
    Nanos last = -kNever;
    uint16_t evidence = 0;
    Nanos care_from = -kNever;  // A record from then on is its first, ends a gap, or begins a new lap.
    // The last records before the current lap and before the previous one.
    Nanos before_lap = -kNever;
    Nanos before_previous_lap = -kNever;
    Nanos first = kNever;
    std::vector<Gap> gaps;
  };
  struct Kind {
    uint16_t evidence = 0;
    bool needs_care = false;
  };

  void follow_catalog();
  void add_with_care(const Event& event);
  static void open_gap(Lane& lane, Nanos start, bool lost);

  const Catalog& catalog_;
  std::vector<EventRole> roles_;  // By schema.
  std::vector<Kind> kinds_;       // Likewise.
  std::vector<Lane> lanes_;
  std::vector<std::vector<LaneId>> lanes_of_source_;
  std::vector<std::vector<LaneId>> lanes_of_machine_;
  std::vector<std::vector<LaneId>> cpus_with_gaps_;  // By source.
  std::vector<Coverage> machines_;
  VmFacts facts_;
  std::vector<Nanos> marks_;
  size_t since_mark_ = 0;
};

}  // namespace hvtrace::why
