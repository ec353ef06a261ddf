// Converts the times of one machine's packets to the trace's clock, by the latest snapshot of each clock.
#pragma once

#include "import/perfetto/sequence.hpp"

namespace hvtrace::import::perfetto {

enum BuiltinClock : uint64_t {
  kRealtime = 1,
  kMonotonic = 3,
  kBoottime = 6,
  kFirstOwnClock = 64,
  kLastOwnClock = 127
};

class Clocks {
 public:
  // `may_choose`: nothing has been converted yet, so the snapshot may say which clock is the trace's.
  void add_snapshot(std::string_view message, Sequence& sequence, bool may_choose);
  // Places another machine by its round trips to the host. `host` has the host's clocks.
  void add_sync(std::string_view message, const Clocks& host);
  // Without such round trips, another machine's BOOTTIME is taken to be the host's.
  void follow(const Clocks& host) { to_trace_[kBoottime] = host.offset_of(kBoottime).value_or(0); }

  // Clock 0 is the trace's. Both throw BadMessage if nothing relates the clock to the trace's.
  Stamp convert(uint64_t clock, Int128 reading) const;
  Stamp convert(uint64_t clock, uint64_t reading, Sequence& sequence);

  // What is added to a clock's readings.
  std::optional<Int128> offset_of(uint64_t clock) const;
  Nanos error() const { return error_; }
  bool is_synced() const { return is_synced_; }

 private:
  std::map<uint64_t, Int128> to_trace_{{kBoottime, 0}};
  uint64_t primary_ = kBoottime;
  bool has_snapshot_ = false;
  bool is_synced_ = false;
  Nanos error_{};
};

}  // namespace hvtrace::import::perfetto
