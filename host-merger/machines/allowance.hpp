// What untrusted machines and users may make the merger remember. It outlasts their connections.
#pragma once

#include <deque>
#include <map>
#include <unordered_set>

#include "base/units.hpp"
#include "record/schema.hpp"

namespace hvtrace {

class Allowance {
 public:
  explicit Allowance(size_t bytes) : left_(bytes) {}

  // False, and nothing is taken, if there is not that much.
  bool take(size_t bytes, Nanos now);
  // It can be taken again once the merger has reused the ids that it paid for.
  void give_back(size_t bytes, Nanos now);

 private:
  size_t left_;
  std::deque<std::pair<Nanos, size_t>> returning_;
};

class Allowances {
 public:
  // An account may have `live_bytes` in sources and lanes at one time, and a guest as much in thread names.
  explicit Allowances(size_t live_bytes) : live_bytes_(live_bytes) {}

  // How many programs a guest's agent is to take at a time, so that it stays within its allowance.
  uint32_t most_programs() const;
  // For sources and their lanes. A guest is one account; on the host, each user is.
  Allowance& of(MachineId machine, Uid user);
  Allowance& for_thread_names(MachineId machine);
  // Schemas are kept for good, and shared: only the first to define one pays for it.
  bool admit(const Schema& schema, MachineId machine, Uid user);

 private:
  using Account = std::pair<MachineId, Uid>;

  size_t live_bytes_;
  std::map<Account, Allowance> allowances_;
  std::map<MachineId, Allowance> thread_names_;
  std::map<Account, size_t> schema_bytes_;
  std::unordered_set<size_t> known_schemas_;  // Their hashes.
};

}  // namespace hvtrace
