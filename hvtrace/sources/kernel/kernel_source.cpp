#include "sources/kernel/kernel_source.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/processes.hpp"
#include "sources/kernel/early_events.hpp"
#include "sources/kernel/kernel_tracing.hpp"

namespace hvtrace {
namespace {

// Where the kernel cannot wake us, buffers are read this often, and sooner while one fills fast.
constexpr Nanos kQuietKernelPoll = 20ms;
constexpr Nanos kBusyKernelPoll = 500us;

void remove_orphans(const std::string& tracefs) {
  // From inside a pid namespace, every recorder outside it looks dead.
  if (!in_first_pid_namespace()) return;
  remove_orphaned_instances(tracefs);
  remove_orphaned_probes(tracefs);
}

std::vector<uint32_t> checked_cpus(const std::vector<uint32_t>& wanted, const std::vector<uint32_t>& all) {
  for (const uint32_t cpu : wanted) {
    if (std::find(all.begin(), all.end(), cpu) == all.end()) {
      throw Error("there is no CPU " + std::to_string(cpu) + "; give --cpus some of 0-" +
                  std::to_string(all.back()));
    }
  }
  return wanted.empty() ? all : wanted;
}

}  // namespace

KernelSource::KernelSource(SourceContext& context)
    : context_(context),
      watch_(context.loop, [this] { on_filled(); }),
      steps_(context.loop, context.on_change) {}

KernelSource::~KernelSource() = default;

void KernelSource::configure(const wire::Start& request) {
  Warnings& warnings = context_.warnings;
  complete();
  KernelConfig config(request);
  const auto without_kernel = [&](const Error& error) {
    if (tracing_) throw Error(error.what());
    if (!config.demand().empty()) throw Error("cannot record '" + config.demand() + "': " + error.what());
    // Only the default set, or a glob over all categories, is known to want the kernel.
    if (config.filter.passes("sched", "sched_switch", true))
      warnings.push_back(std::string("recording without kernel events: ") + error.what());
  };
  const bool has_extras = !config.devices.empty() || !config.probes.empty();
  std::string tracefs;
  if (has_extras || !config.filter.passes_nothing()) {
    std::vector<std::string> available;
    try {
      tracefs = find_tracefs();
      if (!tracing_) remove_orphans(tracefs);
      available = available_tracepoints(tracefs);
    } catch (const Error& error) {
      return without_kernel(error);
    }
    config.choose_from(std::move(available));
  }
  std::unique_ptr<KernelTracing> fresh;
  if (has_extras || !config.chosen.empty()) {
    config.cpus = checked_cpus(config.cpus, TraceBuffers(tracefs).cpus());
    try {
      if (!tracing_) fresh = std::make_unique<KernelTracing>(tracefs, config, context_, steps_);
    } catch (const Error& error) {
      return without_kernel(error);
    }
    (fresh ? fresh : tracing_)->change(config);
    if (fresh) tracing_ = std::move(fresh);
    context_.records_switches = std::ranges::count(config.chosen, "sched:sched_switch") > 0;
    // There may be new buffers. The next poll watches them all.
    watch_.pause();
  } else {
    finish();
  }
  for (std::string& warning : config.in_vain()) warnings.push_back(std::move(warning));
}

bool KernelSource::busy() const { return tracing_ ? tracing_->changing() : !steps_.empty(); }

void KernelSource::complete() {
  if (tracing_) tracing_->complete_steps();
  steps_.complete([] {});
}

void KernelSource::on_filled() {
  filled_ = true;
  // The buffer stays readable while nothing may be taken from it.
  if (context_.held) watch_.pause();
  context_.request_poll();
}

Nanos KernelSource::poll() {
  if (!tracing_) return kNever;
  const Nanos now = absolute_now();
  if (std::exchange(filled_, false) || (!watch_.watching() && now >= next_poll_)) {
    const size_t pages = tracing_->drain();
    watch_.note_read(pages);
    const bool filling = pages > std::max<size_t>(2, tracing_->buffer_pages() / 4);
    next_poll_ = now + (filling ? kBusyKernelPoll : kQuietKernelPoll);
    if (!watch_.watching()) watch_.watch(tracing_->pipes(), tracing_->buffer_pages());
  }
  return watch_.watching() ? kNever : next_poll_ - now;
}

void KernelSource::flush(Nanos now) {
  if (!tracing_) return;
  // The next poll watches the new buffers too.
  if (tracing_->follow_cpus()) watch_.pause();
  tracing_->flush(now);
}

void KernelSource::list() {
  wire::Listing listing{"kernel"};
  try {
    listing.events = available_tracepoints(find_tracefs());
  } catch (const Error& error) {
    listing.problem = error.what();
  }
  context_.report(std::move(listing));
}

void KernelSource::stop() {
  if (tracing_) tracing_->pause();
}

void KernelSource::finish() {
  // The watch holds the buffers open, which would keep their instance from being removed.
  watch_.pause();
  if (!tracing_) return;
  tracing_->finish();
  context_.records_switches = false;
  // Removing an instance, and each probe, waits for RCU grace periods.
  steps_.add_slow([old = std::shared_ptr(std::move(tracing_))]() mutable { old.reset(); });
}

void KernelSource::follow_context() {
  if (tracing_) tracing_->follow_context();
}

void KernelSource::catch_up() {
  if (tracing_) tracing_->drain();
}

void KernelSource::take_early_records() {
  // The early recording ends here, so ours must have begun.
  complete();
  report_early_events(context_.next_id(), context_.report);
}

}  // namespace hvtrace
