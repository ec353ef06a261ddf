#include "session/vcpu_activity.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kSlot = 10ms;
// A guest that is asked for a flush in every round never rests this long by itself.
constexpr Nanos kStandstill = 300ms;
// For a guest whose agent does not answer, and so never asks.
constexpr size_t kMaxSlots = 6000;

}  // namespace

void VcpuActivity::observe(const wire::Report& report) {
  if (const auto* source = std::get_if<wire::SourceAdded>(&report);
      source && source->role == SourceRole::kKernel) {
    kernel_ = source->source;
  }
  if (const auto* added = std::get_if<wire::SchemaAdded>(&report); added && added->source == kernel_) {
    if (added->schema.full_name() == "kvm:kvm_exit") exit_ = added->id;
  }
  const auto* records = std::get_if<wire::Records>(&report);
  if (records == nullptr || records->source != kernel_ || !exit_ || machines_by_thread_.empty()) return;
  if (records->chunk.lost > 0) last_loss_ = continuous_now();
  // Our own collector made these, so their lengths hold.
  const std::vector<Word>& words = records->chunk.words;
  for (size_t at = 0; at < words.size(); at += RecordHeader::unpack(words[at + 1]).words) {
    const RecordHeader header = RecordHeader::unpack(words[at + 1]);
    const auto machine =
        header.schema == exit_ ? machines_by_thread_.find(header.tid) : machines_by_thread_.end();
    if (machine == machines_by_thread_.end()) continue;
    const Nanos time = as_nanos(Ticks{words[at]});
    auto& slots = last_exits_[machine->second];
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

}  // namespace hvtrace
