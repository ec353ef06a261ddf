// Writes cgroup:cpu_quota for each cgroup that has a CPU quota. Throttling has no tracepoint.
#pragma once

#include "sources/facts/cgroup_watch.hpp"
#include "sources/facts/fact_writer.hpp"

namespace hvtrace {

// A state that stays the same is recorded this often.
inline constexpr Nanos kFactPeriod = 950ms;

// Each sample reads the counters, and records them if they have moved or kFactPeriod has passed. When they
// begin to move, the sample before is recorded too, so two records enclose each throttling closely. A quota
// that is lifted gets a last record, with a quota of 0.
class QuotaSampler {
 public:
  static constexpr size_t kMaxQuotas = 1024;
  // More cgroups than this take turns.
  static constexpr size_t kReadsForASample = 128;

  QuotaSampler(FactWriter& writer, const Reporter& report, std::string mounts)
      : writer_(writer), report_(report), watch_(std::move(mounts)) {}

  // Its records are at `now`, or at the time of the sample before.
  void sample(Nanos now);
  // Has the next sample record every quota.
  void repeat_all();
  // Forgets all, and costs nothing until the next sample.
  void rest();

 private:
  struct Reading {
    Nanos quota{};
    Nanos period{};
    Nanos throttled{};
    uint64_t throttled_periods = 0;

    bool operator==(const Reading&) const = default;
  };
  struct Quota {
    Reading reading{};
    Nanos read_at = -kNever;
    Nanos written_at = -kNever;
    bool limit_is_stale = false;
  };
  using Quotas = std::map<std::string, Quota>;  // By the path below the tree's folder.

  void take_news(Nanos now);
  void read_limit(const std::string& path, Reading& reading) const;
  // False if the cgroup is gone.
  bool read_counters(const std::string& path, Reading& reading) const;
  void write(Quotas::value_type& entry);

  FactWriter& writer_;
  const Reporter& report_;
  CgroupWatch watch_;
  Quotas quotas_;
  std::string last_read_;
  Nanos sampled_at_{};
  bool warned_ = false;
};

}  // namespace hvtrace
