// The first reading of a trace, which is the only one of all of it.
#pragma once

#include "why/census.hpp"

namespace hvtrace::why {

class Survey final : public Consumer {
 public:
  struct ThreadLife {
    Period period{-kNever, kNever};
    uint64_t switches = 0;
  };

  // Reads the trace.
  Survey(const Trace& trace, const Question& question);

  const Overview& overview() const { return overview_; }
  const Census& census() const { return census_; }
  const DeviceSummary& devices() const { return devices_; }
  // By thread_key(). Empty unless the question is about a thread.
  const std::unordered_map<uint64_t, ThreadLife>& lives() const { return lives_; }

 private:
  void consume(std::span<const Event> events) override;
  void follow_threads(std::span<const Event> events);

  bool about_thread_;
  EventRoles roles_{catalog()};
  Overview overview_{catalog()};
  Census census_;
  bool has_queues_;
  DeviceSummary devices_;
  std::unordered_map<uint64_t, ThreadLife> lives_;
};

}  // namespace hvtrace::why
