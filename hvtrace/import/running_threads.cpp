#include "import/running_threads.hpp"

#include <algorithm>
#include <deque>

#include "model/event_roles.hpp"

namespace hvtrace::import {

void fill_in_threads(Stage& stage) {
  const std::vector<EventRole> roles(stage.schemas.begin(), stage.schemas.end());
  if (std::none_of(roles.begin(), roles.end(),
                   [](const EventRole& role) { return role.switches.has_value(); }))
    return;
  // A stretch is a CPU's records with no thread, up to a switch or a loss.
  struct Cpu {
    bool in_stretch = false;
    std::deque<Tid> threads;  // Of its stretches.
  };
  std::map<LaneId, Cpu> cpus;
  const auto lacks_thread = [&](const Event& record) {
    const LaneInfo& lane = stage.lanes[raw(record.lane)];
    return record.tid == kNoTid && !roles[raw(record.schema)].marker && lane.spec.kind == LaneKind::kCpu &&
           stage.sources[raw(lane.source)].info.name == "kernel";
  };
  const auto ended_by = [&](const Event& record) -> Cpu* {
    const EventRole& role = roles[raw(record.schema)];
    const auto cpu = role.switches || role.marks_loss ? cpus.find(record.lane) : cpus.end();
    return cpu != cpus.end() && std::exchange(cpu->second.in_stretch, false) ? &cpu->second : nullptr;
  };

  bool found = false;
  stage.for_each([&](const Event& record) {
    if (lacks_thread(record)) cpus[record.lane].in_stretch = true;
    if (Cpu* cpu = ended_by(record)) found |= cpu->threads.emplace_back(record.tid) != kNoTid;
  });
  if (!found) return;
  for (auto& [lane, cpu] : cpus) cpu.in_stretch = false;
  stage.rewrite(
      [&](Event record) {
        if (lacks_thread(record)) {
          Cpu& cpu = cpus[record.lane];
          cpu.in_stretch = true;
          if (!cpu.threads.empty()) record.tid = cpu.threads.front();
        }
        if (Cpu* cpu = ended_by(record)) cpu->threads.pop_front();
        stage.keep(record);
      },
      [] {});
}

}  // namespace hvtrace::import
