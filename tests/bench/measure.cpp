#include "bench/measure.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <zlib.h>

#include <fstream>
#include <protozero/pbf_reader.hpp>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "file/trace_file.hpp"
#include "record/markers.hpp"

namespace hvtrace::test {
namespace {

uint64_t count_in_bundle(protozero::pbf_reader bundle) {
  enum Field : protozero::pbf_tag_type {
    kEvent = 2,
    kCompact = 4,
    kSwitchTimes = 1,
    kWakingTimes = 7,
    kProcessFree = 240
  };
  uint64_t events = 0;
  while (bundle.next()) {
    if (bundle.tag() == kEvent) {
      // The export adds these, so that Perfetto ends threads.
      events += bundle.get_message().next(kProcessFree) ? 0U : 1U;
      continue;
    }
    if (bundle.tag() != kCompact) {
      bundle.skip();
      continue;
    }
    for (auto columns = bundle.get_message(); columns.next();) {
      if (columns.tag() == kSwitchTimes || columns.tag() == kWakingTimes) {
        events += columns.get_packed_uint64().size();
      } else {
        columns.skip();
      }
    }
  }
  return events;
}

uint64_t count_in_packet(protozero::pbf_reader packet) {
  enum Field : protozero::pbf_tag_type { kFtraceBundle = 1, kTrackEvent = 11, kCompressedPackets = 50 };
  uint64_t events = 0;
  while (packet.next()) {
    if (packet.tag() == kFtraceBundle) {
      events += count_in_bundle(packet.get_message());
    } else if (packet.tag() == kCompressedPackets) {
      const protozero::data_view packed = packet.get_view();
      std::string plain(size_t{2} << 20, '\0');
      uLongf size = plain.size();
      require(::uncompress(reinterpret_cast<Bytef*>(plain.data()), &size,
                           reinterpret_cast<const Bytef*>(packed.data()), packed.size()) == Z_OK,
              "the export cannot be unpacked");
      for (protozero::pbf_reader inner(plain.data(), size); inner.next();)
        events += count_in_packet(inner.get_message());
    } else {
      events += packet.tag() == kTrackEvent ? 1U : 0U;
      packet.skip();
    }
  }
  return events;
}

Nanos nanos_of(timeval time) { return time.tv_sec * 1s + time.tv_usec * 1us; }

struct RecordCounter final : Consumer {
  void define(const Definition& definition) override {
    if (const auto* info = std::get_if<SchemaInfo>(&definition)) markers.push_back(is_marker(info->schema));
  }
  void consume(std::span<const Event> events) override {
    for (const Event& event : events) records += markers[raw(event.schema)] ? 0U : 1U;
  }

  std::vector<bool> markers;  // By schema.
  uint64_t records = 0;
};

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

double in_seconds(Nanos time) { return std::chrono::duration<double>(time).count(); }

double millions_a_second(uint64_t count, Nanos time) {
  return static_cast<double>(count) / 1e6 / in_seconds(time);
}

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw Error(otherwise);
}

void measure(benchmark::State& state, const std::function<void()>& work) {
  try {
    while (state.KeepRunning()) work();
  } catch (const std::exception& error) {
    state.SkipWithError(error.what());
  }
}

Cost cost_of(const Words& command, const std::string& output) {
  const TempFolder folder;
  const auto create = [](const std::string& path) {
    return Fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  };
  const Fd out = create(output);
  const Fd errors = create(folder / "errors");
  // A child's peak starts from what this process holds at the fork.
  ::malloc_trim(0);
  const Nanos start = absolute_now();
  Child child({.command = command, .output = out.get(), .errors = errors.get()});
  // Only the system call itself gives the usage of a child without reaping it.
  siginfo_t ending{};
  rusage usage{};
  TEMP_FAILURE_RETRY(::syscall(SYS_waitid, P_PID, raw(child.pid()), &ending, WEXITED | WNOWAIT, &usage));
  const Nanos wall = absolute_now() - start;
  require(child.wait() == 0, command.front() + " failed: " + read_file(folder / "errors").value_or(""));
  return {wall, nanos_of(usage.ru_utime) + nanos_of(usage.ru_stime),
          static_cast<uint64_t>(usage.ru_maxrss) << 10};
}

Nanos cpu_time_of(Pid process) {
  clockid_t clock{};
  require(::clock_getcpuclockid(raw(process), &clock) == 0, "the process has ended");
  return read_clock(clock);
}

double rate_of(const Words& command, uint64_t events, size_t runs) {
  std::vector<double> rates(runs);
  for (double& rate : rates) rate = millions_a_second(events, cost_of(command).cpu);
  return median(rates);
}

double in_microseconds(Nanos time) { return static_cast<double>(time.count()) / 1000; }

Words timed_by_shell(const Words& program) {
  return Words{"bash", "-c", R"(TIMEFORMAT=%R; { time "$@" &>/dev/null; } 2>&1)", "bash"} + program;
}

TracedRuns::TracedRuns(Words front, Words command, const Words& environment)
    : front_(std::move(front)),
      command_(std::move(command)),
      environment_(environment + Words{"LC_ALL=C"}),
      alone_{seconds_under({})} {}

double TracedRuns::seconds_under(const Words& recorder) const {
  const Finished finished = run(front_ + recorder + command_, environment_);
  return finished.status == 0 ? std::strtod(finished.output.c_str(), nullptr) : 0;
}

bool TracedRuns::take_turn(const Words& recorder) {
  const double before = alone_.back();
  const double traced = seconds_under(recorder);
  alone_.push_back(seconds_under({}));
  if (before * traced * alone_.back() == 0) return false;
  growth_.push_back(100 * (2 * traced / (before + alone_.back()) - 1));
  return true;
}

Counts count_records(const std::string& trace) {
  TraceFile file(trace);
  RecordCounter counter;
  file.replay(counter);
  require(file.complete(), trace + " is not complete");
  Counts counts{counter.records};
  uint64_t written = 0;
  for (const SourceInfo& source : file.catalog().sources()) {
    const Ledger& ledger = file.catalog().status(source.id).ledger;
    counts.missing += ledger.produced - ledger.written;
    written += ledger.written;
  }
  require(written == counts.records, trace + " disagrees with its ledgers");
  return counts;
}

uint64_t count_perfetto_events(const std::string& trace) {
  std::filebuf file;
  file.open(trace, std::ios::in);
  uint64_t events = 0;
  // A packet at a time: a tag, a varint length, the body.
  for (std::string body; file.sbumpc() != EOF;) {
    size_t length = 0;
    for (int shift = 0, byte = 0x80; byte >= 0x80; shift += 7)
      length |= static_cast<size_t>((byte = file.sbumpc()) & 0x7f) << shift;
    body.resize(length);
    file.sgetn(body.data(), std::ssize(body));
    events += count_in_packet(protozero::pbf_reader(body));
  }
  return events;
}

}  // namespace hvtrace::test
