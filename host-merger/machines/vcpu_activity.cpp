#include "machines/vcpu_activity.hpp"

#include <algorithm>

namespace hvtrace {
namespace {

constexpr Nanos kSlot = 10ms;
// A guest is asked for a flush at least every 200 ms, so it never rests this long by itself.
constexpr Nanos kStandstill = 300ms;
// For a guest whose agent does not answer, and so never asks.
constexpr size_t kMaxSlots = 6000;
// These keep a fit to about a millisecond.
constexpr size_t kMaxCrossings = 8192;
constexpr size_t kMaxChanges = 16'384;
constexpr Nanos kWidestFit = 20ms;
constexpr size_t kFewestReadings = 8;

}  // namespace

void VcpuActivity::forget(MachineId machine) {
  std::erase_if(vcpus_by_thread_, [&](const auto& entry) { return entry.second.first == machine; });
  std::erase_if(crossings_, [&](const auto& entry) { return entry.first.first == machine; });
  last_exits_.erase(machine);
}

void VcpuActivity::observe(const wire::Report& report) {
  if (const auto* source = std::get_if<wire::SourceAdded>(&report);
      source && source->role == SourceRole::kKernel) {
    kernel_ = source->source;
    entry_ = exit_ = std::nullopt;
  }
  if (const auto* added = std::get_if<wire::SchemaAdded>(&report); added && added->source == kernel_) {
    if (added->schema.full_name() == "kvm:kvm_exit") exit_ = added->id;
    if (added->schema.full_name() == "kvm:kvm_entry") entry_ = added->id;
  }
  const auto* records = std::get_if<wire::Records>(&report);
  if (records == nullptr || records->source != kernel_ || !exit_ || vcpus_by_thread_.empty()) return;
  if (records->chunk.lost > 0) last_loss_ = continuous_now();
  // Our own collector made these, so their lengths hold.
  const ChunkWords& words = records->chunk.words;
  for (size_t at = 0; at < words.size(); at += RecordHeader::unpack(words[at + 1]).words) {
    const RecordHeader header = RecordHeader::unpack(words[at + 1]);
    const bool enters = header.schema == entry_;
    const auto vcpu =
        enters || header.schema == exit_ ? vcpus_by_thread_.find(header.tid) : vcpus_by_thread_.end();
    if (vcpu == vcpus_by_thread_.end()) continue;
    const Nanos time = as_nanos(Ticks{words[at]});
    std::deque<Crossing>& crossings = crossings_[vcpu->second];
    if (crossings.size() == kMaxCrossings) crossings.pop_front();
    crossings.push_back({time, enters});
    if (enters) continue;
    auto& slots = last_exits_[vcpu->second.first];
    slots[time / kSlot] = std::max(slots[time / kSlot], time);
    if (slots.size() > kMaxSlots) slots.erase(slots.begin());
  }
}

std::optional<Nanos> VcpuActivity::find_standstill(MachineId machine, Nanos since) {
  auto& slots = last_exits_[machine];
  slots.erase(slots.begin(), slots.lower_bound(since / kSlot));
  std::optional<Nanos> found;
  Nanos longest = kStandstill;
  for (auto slot = slots.begin(); slot != slots.end() && last_loss_ < since; ++slot) {
    const auto next = std::next(slot);
    if (next == slots.end() || next->second - slot->second <= longest) continue;
    longest = next->second - slot->second;
    found = slot->second;
  }
  return found;
}

std::optional<Offsets> VcpuActivity::fit(MachineId machine, std::span<const CpuReading> readings,
                                         Offsets allowed) {
  if (!has_run(machine) || allowed.most - allowed.least > kWidestFit) return std::nullopt;
  const auto earlier = [](const Crossing& a, const Crossing& b) { return a.time < b.time; };
  for (auto& [vcpu, crossings] : crossings_) {
    if (vcpu.first == machine && !std::is_sorted(crossings.begin(), crossings.end(), earlier)) {
      std::stable_sort(crossings.begin(), crossings.end(), earlier);
    }
  }

  // As the offset grows, each reading crosses into and out of its vCPU's runs.
  std::vector<Crossing> changes;
  size_t usable = 0;
  size_t inside = 0;
  for (const CpuReading& reading : readings) {
    const auto known = crossings_.find({machine, reading.cpu});
    if (known == crossings_.end() || changes.size() > kMaxChanges) continue;
    auto next = std::upper_bound(known->second.begin(), known->second.end(),
                                 Crossing{reading.time + allowed.least, false}, earlier);
    if (next == known->second.begin()) continue;
    bool running = (next - 1)->enters;
    ++usable;
    inside += running ? 1 : 0;
    for (; next != known->second.end() && next->time < reading.time + allowed.most; ++next) {
      if (std::exchange(running, next->enters) != next->enters)
        changes.push_back({next->time - reading.time, running});
    }
  }
  std::sort(changes.begin(), changes.end(), earlier);
  changes.push_back({allowed.most, true});

  size_t most_inside = 0;
  Offsets best = allowed;
  Nanos from = allowed.least;
  for (const Crossing& change : changes) {
    if (inside > most_inside) best.least = from;
    if (inside >= most_inside) best.most = change.time;
    most_inside = std::max(most_inside, inside);
    from = change.time;
    inside = change.enters ? inside + 1 : inside - 1;
  }
  return usable >= kFewestReadings && most_inside * 100 >= usable * 99 ? std::optional(best) : std::nullopt;
}

}  // namespace hvtrace
