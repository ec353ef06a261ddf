#include "sources/profile/perf_ring.hpp"

#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.hpp"
#include "sources/profile/registers.hpp"

namespace hvtrace {
namespace {

// A start of a program takes about 1 KiB.
constexpr size_t kChangesRingBytes = size_t{256} << 10;

perf_event_attr software_event(uint64_t kind) {
  perf_event_attr attributes{};
  attributes.size = sizeof attributes;
  attributes.type = PERF_TYPE_SOFTWARE;
  attributes.config = kind;
  attributes.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
  attributes.sample_id_all = 1;
  attributes.use_clockid = 1;
  attributes.clockid = CLOCK_BOOTTIME;
  return attributes;
}

Fd open_perf_event(const perf_event_attr& attributes, uint32_t cpu) {
  return Fd(static_cast<int>(::syscall(SYS_perf_event_open, &attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
}

// A sample has its time after its thread. Any other record ends with it.
Nanos time_of(const perf_event_header& header, std::string_view body) {
  PerfFields fields(body);
  fields.bytes(header.type == PERF_RECORD_SAMPLE ? sizeof(uint64_t) : body.size() - sizeof(uint64_t));
  return Nanos{fields.next<int64_t>()};
}

}  // namespace

std::optional<PerfRing> PerfRing::open(perf_event_attr attributes, uint32_t cpu, size_t bytes) {
  attributes.read_format = PERF_FORMAT_LOST;
  Fd event = open_perf_event(attributes, cpu);
  if (!event && errno == EINVAL) {
    attributes.read_format = 0;
    event = open_perf_event(attributes, cpu);
  }
  if (!event && errno == ENODEV) return std::nullopt;
  if (!event) {
    throw_errno("cannot open a perf event", errno == EACCES || errno == EPERM ? "run as root"
                                            : errno == EMFILE                 ? "raise `ulimit -n`"
                                                              : "use a kernel with CONFIG_PERF_EVENTS");
  }
  Mapping memory = map_shared(event, static_cast<size_t>(::getpagesize()) + bytes);
  if (!memory) throw_errno("cannot map a perf event's buffer", "lower --buffer, or raise `ulimit -l`");
  return PerfRing(cpu, std::move(event), std::move(memory));
}

std::optional<PerfRing> PerfRing::for_samples(uint32_t cpu, Nanos period, size_t bytes) {
  perf_event_attr attributes = software_event(PERF_COUNT_SW_CPU_CLOCK);
  attributes.sample_period = static_cast<uint64_t>(period.count());
  attributes.sample_type |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  attributes.sample_regs_user = kSampledRegisters;
  attributes.sample_stack_user = kCopiedStackBytes;
  attributes.exclude_callchain_user = 1;
  attributes.exclude_idle = 1;
  attributes.disabled = 1;
  return open(attributes, cpu, bytes);
}

std::optional<PerfRing> PerfRing::for_changes(uint32_t cpu) {
  perf_event_attr attributes = software_event(PERF_COUNT_SW_DUMMY);
  attributes.task = attributes.comm = attributes.comm_exec = attributes.mmap = attributes.mmap2 = 1;
  std::optional<PerfRing> ring = open(attributes, cpu, kChangesRingBytes);
  // The mapping keeps the event, and a machine with many CPUs is short of descriptors.
  if (ring) ring->event_.reset();
  return ring;
}

void PerfRing::set_enabled(bool enabled) const {
  ::ioctl(event_.get(), enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void PerfRing::peek(Nanos until, std::vector<PerfRecord>& records) {
  const uint64_t head = std::atomic_ref(control().data_head).load(std::memory_order_acquire);
  const std::string_view ring(reinterpret_cast<const char*>(memory_.get()) + control().data_offset,
                              control().data_size);
  while (position_ < head) {
    // Records are whole words, so a header never wraps.
    const std::string_view rest = ring.substr(position_ % ring.size());
    const auto header = PerfFields(rest).next<perf_event_header>();
    std::string_view bytes = rest.substr(0, header.size);
    if (bytes.size() < header.size) {
      joined_.assign(bytes.begin(), bytes.end());
      joined_.insert(joined_.end(), ring.begin(), ring.begin() + (header.size - bytes.size()));
      bytes = {joined_.data(), joined_.size()};
    }
    const std::string_view body = bytes.substr(sizeof header);
    const Nanos time = time_of(header, body);
    if (time > until) return;
    position_ += header.size;
    if (header.type == PERF_RECORD_LOST) {
      lost_ += PerfFields(body.substr(sizeof(uint64_t))).next<uint64_t>();
    } else {
      records.push_back({time, cpu_, header, body});
    }
  }
}

void PerfRing::release() { std::atomic_ref(control().data_tail).store(position_, std::memory_order_release); }

uint64_t PerfRing::take_lost(bool ask) {
  std::array<uint64_t, 2> count_and_lost{};
  if (ask && ::read(event_.get(), count_and_lost.data(), sizeof count_and_lost) == sizeof count_and_lost)
    lost_ = std::max(lost_, count_and_lost[1]);
  return lost_ - std::exchange(lost_taken_, lost_);
}

}  // namespace hvtrace
