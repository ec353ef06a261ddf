#include "why/starvation.hpp"

#include <fmt/core.h>

#include "why/print.hpp"
#include "why/ranking.hpp"

namespace hvtrace::why {
namespace {

constexpr size_t kMostDevices = 16;
constexpr size_t kKernelsOfDevice = 5;
// A shorter gap, or one of less than this part of the device's time, is not long.
constexpr Nanos kShortestLongGap = 1ms;
constexpr int kLeastPartForGap = 200;
// Of a gap with more records than this, only the end is walked.
constexpr size_t kMostRecordsOfGap = 400'000;

Nanos delay_at(const Distribution& delays, double percent) {
  return Nanos{delays.count() > 0 ? static_cast<int64_t>(delays.percentile(percent)) : 0};
}

DeviceAnswer answer_for(const Catalog& catalog, const DeviceSummary::Device& device) {
  const SourceInfo& source = catalog.source(device.source);
  DeviceAnswer answer{catalog.machine(source.machine).name,
                      source.name,
                      device.commands,
                      device.busy,
                      device.first_to_last(),
                      delay_at(device.delays, 50),
                      delay_at(device.delays, 99)};
  for (const auto& [name, kernel] : device.kernels)
    answer.kernels.push_back({name, kernel.count, kernel.total});
  std::ranges::stable_sort(answer.kernels, std::greater{}, &KernelTime::total);
  answer.kernels.resize(std::min(answer.kernels.size(), kKernelsOfDevice));
  return answer;
}

// "vCPU 2 of db1", if a vCPU is on the way to the cause.
std::string vcpu_behind(const Catalog& catalog, const Cause& cause) {
  for (auto thread = cause.via.rbegin(); thread != cause.via.rend(); ++thread) {
    const auto vcpu = std::ranges::find(catalog.vcpus(), thread->tid, &VcpuInfo::thread);
    if (thread->machine == catalog.machine(kHostMachine).name && vcpu != catalog.vcpus().end() &&
        vcpu->host == kHostMachine)
      return fmt::format("vCPU {} of {}", vcpu->index, catalog.machine(vcpu->machine).name);
  }
  return {};
}

}  // namespace

std::string starvation_clause(const Catalog& catalog, const Walked& gap, const Cause& cause) {
  const std::string idle = catalog.source_of(*gap.subject.lane).name + " stood idle";
  const std::string& inside = gap.subject.feeding->inside;
  if (cause.kind == Kind::kUnknown) {
    if (inside.empty()) return idle + ", and " + cause.detail;
    return fmt::format("{} while {} {} was in {}, and {}", idle, gap.thread.name, raw(gap.thread.tid), inside,
                       cause.detail);
  }
  if (const std::string vcpu = vcpu_behind(catalog, cause); cause.kind == Kind::kPreempted && !vcpu.empty())
    return fmt::format("{} because {} was preempted by {}", idle, vcpu, cause.culprit);
  const bool is_feeders_own =
      (cause.kind == Kind::kRunning || cause.kind == Kind::kTimer) && cause.via.empty();
  return idle + " because " + clause_of(cause) + (is_feeders_own && !inside.empty() ? ", in " + inside : "");
}

std::vector<DeviceAnswer> explain_devices(const Trace& trace, const Survey& survey, size_t gaps_each) {
  std::vector<const DeviceSummary::Device*> devices;
  for (const auto& [id, device] : survey.devices().devices()) {
    if (device.commands > 0) devices.push_back(&device);
  }
  std::ranges::stable_sort(devices, std::greater{}, &DeviceSummary::Device::busy);
  devices.resize(std::min(devices.size(), kMostDevices));

  std::vector<DeviceAnswer> answers;
  std::vector<Subject> subjects;
  for (const DeviceSummary::Device* device : devices) {
    DeviceAnswer& answer = answers.emplace_back(answer_for(survey.catalog(), *device));
    for (IdleGap gap : device->longest_gaps) {
      const Nanos length = gap.end - gap.start;
      if (answer.gaps.size() == gaps_each ||
          length < std::max(kShortestLongGap, answer.period / kLeastPartForGap))
        break;
      answer.gaps.push_back({gap.start, length});
      gap.start =
          std::clamp(survey.overview().earlier_by(gap.end, kMostRecordsOfGap), gap.start, gap.end - 1ns);
      subjects.push_back(subject_of(survey.catalog(), gap));
    }
  }
  std::vector<Walked> walked = to_be_walked(std::move(subjects), 0);
  walk_lists(trace, survey.overview(), {&walked});

  auto next = walked.begin();
  for (DeviceAnswer& answer : answers) {
    for (GapAnswer& gap : answer.gaps) {
      Mean mean;
      mean.add(next->account);
      gap.cause = mean.causes().front().cause;
      gap.feeder = next->thread;
      gap.inside = next->subject.feeding->inside;
      gap.clause = starvation_clause(survey.catalog(), *next++, gap.cause);
    }
  }
  return answers;
}

}  // namespace hvtrace::why
