// What importers share: where a record belongs, and how the kernel's events are spelt.
#pragma once

#include "import/stage.hpp"

namespace hvtrace::import {

// As a record of our own exports gives it.
struct Place {
  std::string_view machine;
  std::string_view source;
  std::optional<std::string_view> queue{};
  std::optional<uint32_t> cpu{};
  Pid pid = kNoPid;
  Tid tid = kNoTid;
};

// On a CPU the pid is its thread's, and elsewhere its source's.
LaneId lane_of(Stage& stage, const Place& place, bool marker, Stamp stamp);

// The kernel's field of that name, if its values have names: a task state, a softirq, a wake-up's context.
const Field* symbolic_field(const Draft& draft, std::string_view name);

// Adds a text argument. The kernel's symbols, such as a task state, become numbers again, which is how
// Perfetto and the report need them.
void add_text_or_symbol(Draft& draft, std::string_view name, std::string_view text);

struct SwitchedThread {
  Tid tid;
  std::string_view name;
  uint64_t priority;
};
// Starts a sched:sched_switch with Linux's fields. `state` is Zircon's, of the thread that leaves.
void start_zircon_switch(Draft& draft, const SwitchedThread& previous, uint64_t state,
                         const SwitchedThread& next);

// Ids can be 64 bits in a file. Large ones are folded into a thread id.
constexpr int32_t fold_id(uint64_t id) {
  return static_cast<int32_t>(id <= INT32_MAX ? id : (id ^ id >> 31 ^ id >> 62) % (1U << 30) + (1U << 30));
}

// Counters of one name and different ids are different series.
inline std::string series_name(std::string_view name, std::string_view id) {
  return std::string(name).append("[").append(id).append("]");
}

// A flow id that no other input's flows have, for formats whose ids mean nothing outside their file.
uint64_t private_flow(const Stage& stage, std::string_view scope, std::string_view id);

}  // namespace hvtrace::import
