// One CPU's perf event, and the ring that the kernel writes its records to.
#pragma once

#include <linux/perf_event.h>

#include <optional>
#include <string_view>
#include <vector>

#include "base/handles.hpp"
#include "base/units.hpp"

namespace hvtrace {

// How much of a thread's stack each sample copies. Callers beyond that are not found.
inline constexpr size_t kCopiedStackBytes = 8192;

// Takes the members of a record in turn. Past its end they are zero.
class PerfFields {
 public:
  explicit PerfFields(std::string_view bytes) : rest_(bytes) {}

  std::string_view bytes(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  template <class Number>
  Number next() {
    Number value{};
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string_view text() const { return rest_.substr(0, rest_.find('\0')); }

 private:
  std::string_view rest_;
};

struct PerfRecord {
  Nanos time{};  // On the continuous clock.
  uint32_t cpu = 0;
  perf_event_header header{};
  std::string_view body;
};

class PerfRing {
 public:
  // Both give nothing for a CPU that is offline, and throw Error. The first starts disabled; its samples have
  // the thread, the time, the kernel's call chain, the user's registers, and a copy of the user's stack.
  static std::optional<PerfRing> for_samples(uint32_t cpu, Nanos period, size_t bytes);
  // New threads and their ends, names, and mappings of code. They have a ring of their own, so that the other
  // ring's losses are all samples.
  static std::optional<PerfRing> for_changes(uint32_t cpu);

  uint32_t cpu() const { return cpu_; }
  void set_enabled(bool enabled) const;

  // Appends the records up to `until`. They are valid, and keep their room in the ring, until release().
  void peek(Nanos until, std::vector<PerfRecord>& records);
  void release();
  // The records that were lost since the last call. The kernel tells of a loss with its next record, so the
  // last call must `ask` it, which works from Linux 6.0 on.
  uint64_t take_lost(bool ask);

 private:
  static std::optional<PerfRing> open(perf_event_attr attributes, uint32_t cpu, size_t bytes);
  PerfRing(uint32_t cpu, Fd event, Mapping memory)
      : cpu_(cpu), event_(std::move(event)), memory_(std::move(memory)) {}
  perf_event_mmap_page& control() const { return *reinterpret_cast<perf_event_mmap_page*>(memory_.get()); }

  uint32_t cpu_;
  Fd event_;
  Mapping memory_;
  uint64_t position_ = 0;
  std::vector<char> joined_;  // The one record of a peek that wraps round the ring's end.
  uint64_t lost_ = 0;
  uint64_t lost_taken_ = 0;
};

}  // namespace hvtrace
