#include "machines/allowance.hpp"

#include <unistd.h>

#include "wire/messages.hpp"

namespace hvtrace {
namespace {

constexpr size_t kHostThreadNameBytes = size_t{64} << 20;
// Every tracepoint of a kernel together takes about 3 MiB.
constexpr size_t kSchemaBytes = size_t{8} << 20;
// For a program of a few threads.
constexpr size_t kProgramBytes = 4096;
constexpr Nanos kReturnDelay = 2s;

size_t bytes_of(const Schema& schema) {
  // The rest of the entries that the catalog and the engine's index make for it.
  size_t bytes = 128 + sizeof schema + schema.category.size() + 2 * schema.name.size();
  for (const Field& field : schema.fields) {
    bytes += sizeof field + field.name.size();
    for (const Symbol& symbol : field.symbols) bytes += sizeof symbol + symbol.name.size();
  }
  return bytes;
}

// The host's kernel, and whoever could as well end the merger.
bool is_trusted(MachineId machine, Uid user) {
  return machine == kHostMachine && (user == kNoUid || user == Uid{0} || user == Uid{::geteuid()});
}

}  // namespace

bool Allowance::take(size_t bytes, Nanos now) {
  for (; !returning_.empty() && returning_.front().first <= now; returning_.pop_front())
    left_ += returning_.front().second;
  if (bytes > left_) return false;
  left_ -= bytes;
  return true;
}

void Allowance::give_back(size_t bytes, Nanos now) { returning_.emplace_back(now + kReturnDelay, bytes); }

uint32_t Allowances::most_programs() const { return static_cast<uint32_t>(live_bytes_ / kProgramBytes); }

Allowance& Allowances::of(MachineId machine, Uid user) {
  const size_t bytes = is_trusted(machine, user) ? SIZE_MAX / 2 : live_bytes_;
  return allowances_.try_emplace({machine, machine == kHostMachine ? user : kNoUid}, bytes).first->second;
}

Allowance& Allowances::for_thread_names(MachineId machine) {
  const size_t bytes = machine == kHostMachine ? kHostThreadNameBytes : live_bytes_;
  return thread_names_.try_emplace(machine, bytes).first->second;
}

bool Allowances::admit(const Schema& schema, MachineId machine, Uid user) {
  const size_t hash = std::hash<std::string>{}(wire::encode(wire::Report{wire::SchemaAdded{{}, {}, schema}}));
  if (known_schemas_.contains(hash)) return true;
  size_t& used = schema_bytes_[{machine, machine == kHostMachine ? user : kNoUid}];
  const size_t bytes = bytes_of(schema);
  const size_t limit = is_trusted(machine, user) ? 4 * kSchemaBytes : kSchemaBytes;
  if (used + bytes > limit) return false;
  used += bytes;
  known_schemas_.insert(hash);
  return true;
}

}  // namespace hvtrace
