#include "kernel/kernel_source.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "kernel/selection.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kPollPeriod = 20ms;
// A round that comes early must not shorten the time that a writer has to commit.
constexpr Nanos kMinTrail = 50ms;
// The kernel takes a filter of at most a page.
constexpr size_t kMaxFilterBytes = 4000;

EventFilter filter_of(const wire::Start& request) {
  return request.kernel ? EventFilter(request.patterns).for_kernel() : EventFilter();
}

bool contains(const std::vector<std::string>& sorted, const std::string& name) {
  return std::binary_search(sorted.begin(), sorted.end(), name);
}

}  // namespace

std::unique_ptr<KernelSource> KernelSource::prepare(const wire::Start& request, size_t buffer_bytes,
                                                    const NextId& next_id, const Reporter& report,
                                                    std::vector<std::string>& warnings) {
  const EventFilter filter = filter_of(request);
  const auto unavailable = [&](const Error& error) {
    if (const auto asked = find_kernel_pattern(filter); asked || !request.devices.empty()) {
      throw Error("cannot record '" + (asked ? asked->text : request.devices[0].pattern) +
                  "': " + error.what());
    }
    // Only the default set, or a glob over all categories, is known to want the kernel.
    if (filter.passes("sched", "sched_switch", true)) {
      warnings.push_back(std::string("recording without kernel events: ") + error.what());
    }
    return nullptr;
  };
  std::string tracefs;
  std::vector<std::string> available;
  try {
    tracefs = find_tracefs();
    available = available_tracepoints(tracefs);
  } catch (const Error& error) {
    return unavailable(error);
  }
  if (select_tracepoints(filter, available).empty() && request.devices.empty()) {
    remove_orphaned_instances(tracefs);
    return nullptr;
  }
  std::unique_ptr<KernelSource> source;
  try {
    source = std::make_unique<KernelSource>(tracefs, buffer_bytes, next_id, report);
  } catch (const Error& error) {
    return unavailable(error);
  }
  source->change(request, warnings);
  return source;
}

void KernelSource::begin() {
  instance_.set("tracing_on", "1");
  reader_->name_all_threads();
}

wire::Listing KernelSource::list() {
  try {
    return {"kernel", available_tracepoints(find_tracefs())};
  } catch (const Error& error) {
    return {"kernel", {}, error.what()};
  }
}

KernelSource::KernelSource(const std::string& tracefs, size_t buffer_bytes, NextId next_id,
                           const Reporter& report)
    : tracefs_(tracefs),
      instance_(tracefs),
      buffer_pages_(buffer_bytes / static_cast<size_t>(::getpagesize())),
      next_id_(std::move(next_id)),
      id_(next_id_()),
      report_(report) {
  instance_.set("trace_clock", "boot");
  instance_.set("buffer_size_kb", std::to_string(buffer_bytes / 1024));
  // A full buffer then drops what is new, as every other lane does.
  instance_.set("options/overwrite", "0");
  reader_.emplace(instance_, wire::SourceAdded{id_, "kernel", SourceRole::kKernel}, report_);
}

Tracepoint KernelSource::describe(const std::string& name) const {
  return {name.substr(0, name.find(':')), instance_.get(folder_of_tracepoint(name) + "/format")};
}

void KernelSource::add_device(const wire::DeviceSpec& spec, const std::vector<std::string>& available) {
  if (!spec.clock.valid())
    throw Error("the clock of device '" + spec.name + "' is impossible; check rate= and bits=");
  DeviceTap device(spec, next_id_(), report_);
  std::vector<std::pair<Tracepoint, LocalSchemaId>> taken;
  for (const std::string& name : available) {
    if (!device.wants(name.substr(0, name.find(':')), name.substr(name.find(':') + 1))) continue;
    if (!for_devices_.insert(name).second)
      throw Error(name + " is given to two devices; narrow their patterns");
    Tracepoint tracepoint = describe(name);
    const LocalSchemaId schema = device.add_schema(tracepoint.schema());
    taken.emplace_back(std::move(tracepoint), schema);
  }
  if (taken.empty())
    throw Error("no tracepoint matches '" + spec.pattern + "'; `hvtrace list` shows them all");
  devices_.emplace_back(std::move(device)).announce();
  for (auto& [tracepoint, schema] : taken) reader_->add(std::move(tracepoint), devices_.back(), schema);
}

void KernelSource::change(const wire::Start& request, std::vector<std::string>& warnings) {
  const std::vector<std::string> available = available_tracepoints(tracefs_);
  std::vector<std::string> chosen = select_tracepoints(filter_of(request), available);
  // What is in the buffers was recorded under the old choice.
  drain();
  for (const wire::DeviceSpec& spec : request.devices) add_device(spec, available);
  for (const std::string& name : available) {
    const bool on =
        contains(chosen, name) || for_devices_.contains(name) || TracepointReader::names_threads(name);
    if (!on && !contains(chosen_, name)) continue;
    try {
      reader_->add(describe(name), contains(chosen, name));
      instance_.set(folder_of_tracepoint(name) + "/enable", on ? "1" : "0");
    } catch (const Error& error) {
      warnings.push_back("recording without " + name + ": " + error.what());
    }
  }
  chosen_ = std::move(chosen);
  filter_ = filter_of(request);
}

void KernelSource::limit_kvm_events(const std::optional<std::vector<Tid>>& threads) {
  std::string expression = "common_pid < 0";
  for (const Tid thread : threads.value_or(std::vector<Tid>{}))
    expression += "||common_pid==" + std::to_string(raw(thread));
  if (!threads || expression.size() > kMaxFilterBytes) expression = "0";
  for (const std::string name : {"kvm_entry", "kvm_exit"}) {
    // One that the user asked for by name stays on for all VMs.
    if (contains(chosen_, "kvm:" + name) && !filter_.passes("kvm", name, false)) {
      instance_.set("events/kvm/" + name + "/filter", expression);
    }
  }
}

bool KernelSource::drain() {
  const bool filling = reader_->drain(as_ticks(continuous_now())) > std::max<size_t>(2, buffer_pages_ / 4);
  next_poll_ = absolute_now() + (filling ? 0ns : kPollPeriod);
  return filling;
}

bool KernelSource::poll() { return absolute_now() >= next_poll_ && drain(); }

// ftrace has no flag for a writer that has read the clock and not yet committed, so the watermark trails.
void KernelSource::flush(Nanos now) {
  drain();
  const Nanos watermark = std::max(0ns, std::min(std::exchange(previous_flush_, now), now - kMinTrail));
  report_(wire::SourceWatermark{id_, as_ticks(watermark)});
  for (DeviceTap& device : devices_) device.flush(watermark);
}

void KernelSource::pause() { instance_.set("tracing_on", "0"); }

void KernelSource::finish() {
  pause();
  drain();
  for (DeviceTap& device : devices_) device.finish();
  reader_->finish();
}

}  // namespace hvtrace
