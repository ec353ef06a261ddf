#include "export/perfetto/compact_sched.hpp"

#include "export/perfetto/packets.hpp"

namespace hvtrace::perfetto {

inline void CompactSched::add(Column column, uint64_t value) {
  char* const at = columns_[column].room(protozero::max_varint_length);
  const int length = protozero::add_varint_to_buffer(at, value);
  columns_[column].end_at(at + length);
  bytes_ += static_cast<size_t>(length);
}

// A name may be in the table twice, which costs less than to look it up by its text.
uint64_t CompactSched::index_of(const Thread& thread) {
  const auto [latest, is_new] = latest_names_.try_emplace(thread.id, names_.size());
  if (is_new || names_[latest->second] != thread.name) {
    latest->second = names_.size();
    bytes_ += names_.emplace_back(thread.name).size();
  }
  return latest->second;
}

void CompactSched::add_switch(uint64_t time, uint64_t previous_state, const Thread& next) {
  add(kSwitchTime, time - std::exchange(switch_time_, time));
  add(kState, previous_state);
  add(kNext, next.id);
  add(kNextPriority, next.priority);
  add(kNextName, index_of(next));
}

bool CompactSched::takes_waking(bool with_flags) const {
  return columns_[kWakingTime].empty() || with_flags != columns_[kFlags].empty();
}

void CompactSched::add_waking(uint64_t time, const Thread& woken, uint64_t cpu,
                              std::optional<uint32_t> flags) {
  add(kWakingTime, time - std::exchange(waking_time_, time));
  add(kWoken, woken.id);
  add(kTargetCpu, cpu);
  add(kWokenPriority, woken.priority);
  add(kWokenName, index_of(woken));
  if (flags) add(kFlags, *flags);
}

void CompactSched::move_to(Message& bundle) {
  constexpr Tag kCompactSched = 4;
  if (bytes_ == 0) return;
  Message message(bundle, kCompactSched);
  for (const std::string& name : names_) add_text(message, kNames, name);
  for (Tag tag = 0; ByteBuffer & column : columns_) {
    if (!column.empty()) message.add_bytes(tag, column.view());
    column.clear();
    ++tag;
  }
  names_.clear();
  latest_names_.clear();
  switch_time_ = waking_time_ = bytes_ = 0;
}

}  // namespace hvtrace::perfetto
