#include "sources/profile/profile_source.hpp"

#include <set>

#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "model/stacks.hpp"
#include "sources/kernel/cpus.hpp"
#include "sources/profile/sampler.hpp"
#include "sources/requests.hpp"

namespace hvtrace {
namespace {

// The kernel reads the clock and commits a sample in one interrupt, but a vCPU can be preempted between them.
constexpr Nanos kSampleTrail = 50ms;
// A quiet guest is flushed this often, so rings that last longer need no timer.
constexpr Nanos kSlowestFlushes = 200ms;
// The last samples may need a large program's tables, but a disk that hangs must not hold up the stop.
constexpr Nanos kLastSamplesPatience = 20s;
// A CPU is listed as online a moment before it can be sampled.
constexpr int kTriesForNewCpus = 10;
// Less than any suspend takes, and more than lies between two readings of a clock.
constexpr Nanos kLeastSleep = 10ms;

// Since the boot. If the thread is preempted between the readings, this is too little and never too much.
Nanos time_asleep() {
  const Nanos with_sleep = continuous_now();
  return with_sleep - absolute_now();
}

}  // namespace

// One source of the trace, from the first request that wants samples to the first that does not.
struct ProfileSource::Run {
  explicit Run(LocalSourceId source) : id(source), sampler(std::in_place, source) {}

  const LocalSourceId id;

  // Only steps use these.
  std::optional<Sampler> sampler;
  std::vector<uint32_t> online_cpus;
  std::string problem;

  // Only the loop's thread uses these.
  std::optional<ProfileConfig> config;
  std::set<uint32_t> lanes;
  OnlineCpus online;
  std::vector<uint32_t> sampled_cpus;
  int tries_left = 0;
  Nanos asleep = time_asleep();
  bool announced = false;
  bool collecting = false;
  bool stopping = false;
  bool ended = false;  // It may report nothing more.
  Nanos collected_at{};
  Nanos previous_flush{};
};

ProfileSource::ProfileSource(SourceContext& context)
    : context_(context), steps_(context.loop, context.on_change) {}

ProfileSource::~ProfileSource() = default;

void ProfileSource::check(const wire::Start& request) const {
  if (request.profile_hz > 0) ProfileConfig{request};
}

void ProfileSource::configure(const wire::Start& request) {
  complete();
  if (request.profile_hz > 0) return begin(request);
  if (!run_) return;
  changing_ = true;
  wind_down();
  steps_.add_quick([this] { changing_ = false; });
  run_.reset();
}

// Sampling starts only after the source has been announced, since until then nothing holds the horizon for
// it.
void ProfileSource::begin(const wire::Start& request) {
  if (!run_) run_ = std::make_shared<Run>(context_.next_id());
  const ProfileConfig config(request);
  if (config.ring_bytes < buffer_bytes_of(request)) {
    context_.warnings.push_back(
        "the buffers of --profile have " + format_size(config.ring_bytes) +
        " each, since more would take over half of the available memory; lower --buffer");
  }
  if (run_->config == config) return;
  run_->config = config;
  open_rings(config);
}

void ProfileSource::follow_cpus() {
  Run& run = *run_;
  if (changing_ || run.stopping || !run.config) return;
  // A suspend takes all CPUs but the first away, and they are back before this thread runs again.
  if (const Nanos asleep = time_asleep(); asleep > run.asleep + kLeastSleep) {
    run.asleep = asleep;
    steps_.add_slow([run = run_] { run->sampler->forget_cpus(); });
    return open_rings(*run.config);
  }
  if (run.online.refresh()) run.tries_left = kTriesForNewCpus;
  if (run.tries_left == 0 || run.online.among(run.config->cpus) == run.sampled_cpus) return;
  --run.tries_left;
  open_rings(*run.config);
}

void ProfileSource::open_rings(const ProfileConfig& config) {
  changing_ = true;
  steps_.add_slow([run = run_, config] {
    try {
      run->online_cpus = run->sampler->prepare(config);
    } catch (const Error& error) {
      run->problem = error.what();
    }
  });
  steps_.add_quick([this, run = run_] { announce(*run); });
  steps_.add_slow([run = run_] { run->sampler->start(); });
  steps_.add_quick([this, run = run_] {
    deliver(*run);
    changing_ = false;
  });
}

void ProfileSource::announce(Run& run) {
  if (run.ended) return;
  if (!run.problem.empty()) {
    context_.warnings.push_back(
        (run.announced ? "--profile stays as it was: " : "recording without --profile: ") +
        std::exchange(run.problem, {}));
    run.config.reset();
    return;
  }
  if (!std::exchange(run.announced, true)) {
    // It is not in the kernel's role, because guests' clocks are fitted to the one source that is.
    context_.report(wire::SourceAdded{run.id, std::string(kProfileSource), SourceRole::kProcess});
    context_.report(wire::SchemaAdded{run.id, {}, sample_schema()});
    if (!run.sampler->names_kernel())
      context_.warnings.emplace_back("stacks have no names; set the sysctl kernel.kptr_restrict below 2");
  }
  run.sampled_cpus = run.online_cpus;
  for (const uint32_t cpu : run.online_cpus) {
    if (run.lanes.insert(cpu).second)
      context_.report(wire::LaneAdded{run.id, LocalLaneId{cpu}, {LaneKind::kCpu, {}, cpu}});
  }
}

void ProfileSource::deliver(Run& run) {
  for (wire::Report& report : run.sampler->take_reports()) {
    if (!run.ended) context_.report(std::move(report));
  }
}

// While one is under way, samples stay in their rings, where any loss is counted.
void ProfileSource::collect(std::optional<Nanos> watermark) {
  if (!run_->announced || run_->stopping || std::exchange(run_->collecting, true)) return;
  run_->collected_at = absolute_now();
  steps_.add_slow([run = run_] { run->sampler->collect(); });
  steps_.add_quick([this, run = run_, watermark] {
    run->collecting = false;
    deliver(*run);
    if (watermark && !run->ended) context_.report(wire::SourceWatermark{run->id, as_ticks(*watermark)});
  });
}

Nanos ProfileSource::poll() {
  if (!run_ || !run_->config || run_->config->drain_period() > kSlowestFlushes) return kNever;
  const Nanos period = run_->config->drain_period();
  if (absolute_now() - run_->collected_at >= period / 2) collect(std::nullopt);
  return period;
}

void ProfileSource::flush(Nanos now) {
  if (!run_) return;
  if (changing_ && !run_->announced && steps_.made_progress()) context_.report(wire::Starting{});
  follow_cpus();
  collect(std::max(0ns, std::min(std::exchange(run_->previous_flush, now), now - kSampleTrail)));
}

void ProfileSource::wind_down() {
  if (std::exchange(run_->stopping, true)) return;
  steps_.add_slow([run = run_] { run->sampler->stop(); });
  steps_.add_quick([this, run = run_] {
    deliver(*run);
    end(*run, Ending::kStopped);
  });
  steps_.add_slow([run = run_] { run->sampler.reset(); });
}

void ProfileSource::end(Run& run, Ending ending) {
  if (!std::exchange(run.ended, true) && run.announced) context_.report(wire::SourceEnded{run.id, ending});
}

void ProfileSource::stop() {
  if (!run_) return;
  wind_down();
  stop_patience_ = context_.loop.after(kLastSamplesPatience, [this] {
    stop_patience_.reset();
    context_.on_change();
  });
}

// Later reports could reach another recording. So if the last samples have not come by now, they stay out.
void ProfileSource::finish() {
  complete();
  if (!run_) return;
  end(*run_, Ending::kVanished);
  wind_down();
  run_.reset();
}

bool ProfileSource::busy() const { return changing_ || (stop_patience_ && !run_->ended); }

void ProfileSource::complete() {
  stop_patience_.reset();
  if (changing_) steps_.complete([] {});
}

bool ProfileSource::owes(Call call) const { return call == Call::kFlush && run_ && run_->collecting; }

}  // namespace hvtrace
