// Counts a trace's slices by name, and keeps the slowest of each name and a sample of the rest.
#pragma once

#include <memory>

#include "model/device_summary.hpp"
#include "model/slices.hpp"
#include "why/explain.hpp"
#include "why/overview.hpp"
#include "why/thread_ref.hpp"

namespace hvtrace::why {

// How a device's idle gap came to its end.
struct Feeding {
  ThreadRef thread;           // It submitted the next command. With no tid if the trace does not say.
  Nanos submitted{};          // When it had done so.
  Nanos doubt_from = kNever;  // It submitted an earlier one then, which has no span.
  std::string inside{};       // The slice that it was in meanwhile, if any.
};

// A slice; or a stretch of a thread or a vCPU, or an idle gap of a device, that stands for one.
struct Subject {
  Period period() const { return {at.start, at.start + at.duration}; }

  SliceAt at;
  std::optional<LaneId> lane{};    // Of its begin. None for a wait that the kernel saw.
  std::optional<uint32_t> vcpu{};  // For a VM that is seen from the host's side.
  bool open = false;
  std::string name{};
  std::vector<Argument> arguments{};
  Nanos bound{};                     // The wider of those of its begin and its end.
  bool is_idle_gap = false;          // `lane` is then that of the command that ended it.
  std::optional<Feeding> feeding{};  // Once that gap has been walked.
  std::optional<DiskId> disk{};      // For a request to that disk, which the thread submitted.
};

Subject subject_of(const Catalog& catalog, const IdleGap& gap);

// The slices of one name on one machine.
struct SliceGroup {
  struct Sampled {
    SliceAt at;
    std::optional<LaneId> lane;
  };
  struct Bucket {
    uint64_t count = 0;
    double total = 0;
    Nanos longest{};
  };

  Nanos median() const { return Nanos{static_cast<int64_t>(durations.percentile(50))}; }

  std::string name;
  MachineId machine{};
  bool on_device = false;
  bool is_device_call = false;
  bool is_idle = false;
  uint64_t count = 0;
  Distribution durations{};        // Of a sample, once there are very many.
  std::vector<Subject> slowest{};  // The slowest first.
  Nanos least_slow = -1ns;         // A slice must be longer to be among them.
  Nanos median_of_ended = -1ns;    // Set at the end of the stream.
  std::vector<Sampled> sample{};
  uint64_t sample_mask = 0;  // One slice in this many and one is sampled.
  std::vector<Bucket> buckets{};
};

class Census {
 public:
  // Slices of further names are not counted.
  static constexpr size_t kMostGroups = 1024;

  // The catalog follows the stream.
  Census(const Catalog& catalog, const Trace& trace, const Question& question);

  // Takes the whole stream, in order.
  void add(std::span<const Event> events);
  // Idle gaps count only where a pattern names them, or where there is no pattern.
  void add(const IdleGap& gap);
  // Slices that are still open count as far as their machines were recorded.
  void finish(const Overview& overview);

  const std::vector<std::unique_ptr<SliceGroup>>& groups() const { return groups_; }
  // Of all groups together. It needs a group.
  const Distribution& durations() const { return all_ ? *all_ : groups_.front()->durations; }
  bool overflowed() const { return overflowed_; }
  // Slices that never came to their ends, and so have no length.
  uint64_t missed_ends() const { return missed_ends_; }
  // Slices that are left out for the limits of the tracker.
  uint64_t turned_away() const { return open_.turned_away(); }
  Nanos bucket_start(size_t bucket) const { return origin_ + static_cast<int64_t>(bucket) * bucket_width(); }
  Nanos bucket_width() const { return Nanos{int64_t{1} << bucket_shift_}; }

 private:
  struct Kind {
    EventKind kind = EventKind::kInstant;
    bool ends_thread = false;
    bool missed_end = false;
    std::optional<size_t> flow;
    std::optional<size_t> waiter;
    SourceId last_source{UINT32_MAX};
    SliceGroup* last_group = nullptr;  // Of the slices of that source.
  };

  using Open = SliceTracker<OwnedEvent>;

  bool is_in_window(Nanos start, Nanos duration) const {
    return start <= window_.to && start + duration >= window_.from;
  }
  SliceGroup* find_group(const Schema& schema, LaneId lane);
  bool tally(SliceGroup& group, Nanos start, Nanos duration) const;
  void count_ended(const Open::Slice& slice, const Event& end, SourceId source);
  void note_end_of_thread(const Event& exit);
  void count(const Event& begin, const Event* end, SourceId source, Nanos duration, bool open);
  void keep(SliceGroup& group, const Event& begin, const Event* end, Nanos duration, bool open);
  void measure(SliceGroup& group, const SliceAt& at, std::optional<LaneId> lane, bool open);
  void keep_slow(SliceGroup& group, Subject slice) const;

  const Catalog& catalog_;
  const Question& question_;
  Window window_;
  std::optional<query::Expression> where_;
  Nanos origin_;
  int bucket_shift_ = 0;
  std::vector<Kind> kinds_;                    // By schema.
  std::unordered_map<uint64_t, Nanos> ended_;  // When threads ended while slices were open, by thread_key().
  Open open_;
  std::map<std::pair<std::string, MachineId>, SliceGroup*> by_name_;
  std::vector<std::unique_ptr<SliceGroup>> groups_;
  std::optional<Distribution> all_;  // Once there is a second group, and the question has patterns.
  SampleBudget budget_;
  uint64_t missed_ends_ = 0;
  bool counts_gaps_;
  bool overflowed_ = false;
};

}  // namespace hvtrace::why
