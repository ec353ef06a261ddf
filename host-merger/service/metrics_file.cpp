#include "service/metrics_file.hpp"

#include "base/caller_rights.hpp"
#include "base/command_line.hpp"
#include "base/files.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"

namespace hvtrace::service {
namespace {

using metrics::Family;

// node_exporter runs as a user of its own.
constexpr mode_t kMetricsMode = 0644;
// No trace waits for these records, so a slow guest is given time.
constexpr Nanos kMetricsMaxDelay = 15s;
// Each round wakes every guest. The metrics are two rounds behind.
constexpr Nanos kSlowestRound = 3s;
constexpr Nanos kMetricsRestartPause = 10s;

constexpr Family kVmState{"hvtrace_vm_state", "gauge",
                          "1 for the state of the VM and its agent, as `hvtrace status` has it."};
constexpr Family kSessionCount{"hvtrace_sessions", "gauge", "The service's sessions, by state."};
constexpr Family kSessionRecords{"hvtrace_session_records_total", "counter",
                                 "Records that a named session was given."};
constexpr Family kSessionLosses{"hvtrace_session_lost_records_total", "counter",
                                "Records that a named session lost."};
constexpr Family kResidentBytes{"hvtrace_resident_memory_bytes", "gauge", "The service's resident memory."};
constexpr Family kHeldBytes{"hvtrace_waiting_records_bytes", "gauge", "Records that wait to be merged."};

void expose_service(metrics::Exposition& out, const Status& status) {
  for (const char* state : {"running", "stopped", "failed"}) out.count(kSessionCount, {{"state", state}}, 0);
  for (const SessionStatus& session : status.sessions) {
    out.count(kSessionCount,
              {{"state", !session.error.empty() ? "failed"
                         : session.running      ? "running"
                                                : "stopped"}},
              1);
    if (session.name.empty()) continue;
    out.count(kSessionRecords, {{"session", session.name}}, session.records);
    out.count(kSessionLosses, {{"session", session.name}}, session.lost);
  }
  const std::string own = read_file("/proc/self/status").value_or("");
  if (const auto kib = parse_integer<uint64_t>(word_after(own, "VmRSS:")))
    out.count(kResidentBytes, {}, *kib << 10);
  out.count(kHeldBytes, {}, status.held_bytes);
}

}  // namespace

class MetricsFile::Output final : public SessionOutput {
 public:
  explicit Output(MetricsFile& owner) : owner_(owner) {}

  size_t backlog() const override { return owner_.backlog_; }
  void begin_run() override {
    owner_.worker_.post([&owner = owner_] { owner.vms_.emplace(); });
  }
  void write(const SharedBatch& batch) override {
    owner_.backlog_ += batch->bytes();
    owner_.worker_.post([&owner = owner_, batch] {
      owner.vms_->write(batch);
      owner.backlog_ -= batch->bytes();
    });
  }
  void flush() override {}
  void finish() override {}

 private:
  MetricsFile& owner_;
};

MetricsFile::MetricsFile(EventLoop& loop, Recorder& recorder, MetricsConfig config,
                         std::function<Status()> status)
    : loop_(loop),
      recorder_(recorder),
      config_(std::move(config)),
      status_(std::move(status)),
      worker_(loop) {
  OutputFile::whole(config_.path, kMetricsMode);
}

MetricsFile::~MetricsFile() {
  recording_ = {};
  if (session_) recorder_.abandon(*session_);
  worker_.post([path = config_.path] {
    const CallerRights rights;
    ::unlink(path.c_str());
  });
}

Task<> MetricsFile::start() {
  session_ = recorder_.open(std::make_unique<Output>(*this), false);
  session_->slow_period = std::clamp<Nanos>(config_.period / 3, 1s, kSlowestRound);
  SessionConfig config{
      .sources = {metrics::VmMetrics::patterns()}, .max_delay = kMetricsMaxDelay, .takes_start_report = true};
  co_await recorder_.begin(session_, std::move(config));
  if (timer_) co_return;
  timer_ = loop_.every(config_.period, [this] { update(); });
  update();
  recording_ = loop_.spawn(keep_recording());
}

// The recorder ends a session whose output has taken nothing for long, as when the file's disk hangs.
Task<> MetricsFile::keep_recording() {
  for (;;) {
    co_await loop_.until([this] { return !session_->running(); });
    warn("the metrics fell too far behind, and their counters will start again");
    co_await loop_.sleep(kMetricsRestartPause);
    co_await loop_.until([this] { return backlog_ == 0; });
    Task<> starting = start();
    try {
      co_await starting;
    } catch (const Error& error) {
      warn(error.what());
    }
  }
}

void MetricsFile::update() {
  if (writing_.exchange(true)) return;
  worker_.post([this, status = status_()] {
    write(status);
    writing_ = false;
  });
}

// A failure is told once, and each later update tries again.
void MetricsFile::write(const Status& status) {
  metrics::Exposition out;
  vms_->expose(out);
  for (const MachineStatus& machine : status.machines) {
    if (vms_->knows(machine.name)) out.count(kVmState, {{"vm", machine.name}, {"state", machine.state}}, 1);
  }
  expose_service(out, status);
  try {
    OutputFile file = OutputFile::whole(config_.path, kMetricsMode);
    file.write(out.text());
    file.close();
    last_failure_.clear();
  } catch (const Error& error) {
    if (std::exchange(last_failure_, error.what()) != error.what()) warn(last_failure_);
  }
}

}  // namespace hvtrace::service
