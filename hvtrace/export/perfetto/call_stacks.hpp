// Interns call stacks, and writes the samples from which Perfetto makes flame graphs.
#pragma once

#include <map>
#include <unordered_map>

#include "export/perfetto/packets.hpp"
#include "model/event_roles.hpp"

namespace hvtrace::perfetto {

class CallStacks {
 public:
  CallStacks(const Catalog& catalog, Packets& packets) : catalog_(catalog), packets_(packets) {}

  // The id of the record's stack, both as a call stack and as a string. 0 if it has none.
  uint64_t intern(MachineId machine, const Event& event);
  // The id of a kernel function's name.
  uint64_t intern_symbol(MachineId machine, std::string_view name);
  // Of a sample, or of any other record with a stack.
  void add_sample(const Event& event, const EventRole& role);

 private:
  // What is remembered is forgotten past a limit. Ids are never used again, so the reader's tables stay
  // right.
  struct Machine {
    std::unordered_map<std::string, uint64_t> stacks;
    std::unordered_map<std::string, uint64_t> functions;
    std::unordered_map<std::string, uint64_t> symbols;
    std::map<uint32_t, uint64_t> sampled;  // The time that each CPU's samples stand for, in all.
    bool has_mapping = false;
  };

  std::pair<uint64_t, bool> find_or_number(std::unordered_map<std::string, uint64_t>& table,
                                           std::string_view text);

  const Catalog& catalog_;
  Packets& packets_;
  std::map<MachineId, Machine> machines_;
  uint64_t last_id_ = 0;
  size_t bytes_ = 0;
};

}  // namespace hvtrace::perfetto
