#include "record/catalog.hpp"

#include "base/error.hpp"
#include "base/overloaded.hpp"

namespace hvtrace {
namespace {

// New threads have consecutive ids. This many share a part of the table, so that a burst duplicates few
// parts.
constexpr uint64_t kThreadsInARun = 64;

void require(bool holds, const char* what) {
  if (!holds) throw Error(std::string("bad definition of a ") + what);
}

template <class Entry>
Entry& place(std::vector<Entry>& entries, size_t id, bool may_replace, const char* what) {
  require(id == entries.size() || (may_replace && id < entries.size()), what);
  return id == entries.size() ? entries.emplace_back() : entries[id];
}

}  // namespace

std::string_view name_of(Ending ending) {
  constexpr std::array<std::string_view, 6> kNames{"running", "stopped",  "unregistered",
                                                   "died",    "vanished", "expelled"};
  return kNames.at(raw(ending));
}

void Catalog::apply(const Definition& definition) {
  std::visit(Overloaded{
                 [&](const TraceInfo& info) { trace_ = info; },
                 [&](const MachineInfo& info) {
                   // A guest is defined again when its agent tells what it runs.
                   place(machines_.edit(), raw(info.id), true, "machine") = info;
                 },
                 [&](const SourceInfo& info) {
                   require(raw(info.machine) < machines_->size(), "source");
                   place(sources_.edit(), raw(info.id), reuse_, "source") = info;
                   place(statuses_.edit(), raw(info.id), reuse_, "source") = {.source = info.id};
                 },
                 [&](const LaneInfo& info) {
                   require(raw(info.source) < sources_->size(), "lane");
                   place(lanes_.edit(), raw(info.id), reuse_, "lane") = info;
                 },
                 [&](const SchemaInfo& info) {
                   require(raw(info.id) == schemas_->size() && info.schema.valid(), "schema");
                   schemas_.edit().push_back(info.schema);
                 },
                 [&](const ThreadInfo& info) {
                   require(raw(info.machine) < machines_->size(), "thread");
                   const uint64_t key = thread_key(info.machine, info.thread.tid);
                   auto& shard = threads_.edit()[key / kThreadsInARun % kThreadShards].edit();
                   if (info.thread.withdrawn()) {
                     shard.erase(key);
                   } else {
                     shard[key] = info.thread;
                   }
                 },
                 [&](const SourceStatus& status) {
                   require(raw(status.source) < sources_->size(), "ledger");
                   statuses_.edit()[raw(status.source)] = status;
                 },
                 [&](const VcpuInfo& info) {
                   require(std::max(raw(info.machine), raw(info.host)) < machines_->size(), "virtual CPU");
                   vcpus_.edit().push_back(info);
                 },
                 [&](const ClockKnot& knot) { require(raw(knot.source) < sources_->size(), "clock map"); },
             },
             definition);
}

void Catalog::follow(const Catalog& other) {
  machines_ = other.machines_;
  sources_ = other.sources_;
  lanes_ = other.lanes_;
  schemas_ = other.schemas_;
  threads_ = other.threads_;
  auto id = static_cast<uint32_t>(statuses_->size());
  if (id < sources_->size()) statuses_.edit().resize(sources_->size());
  for (; id < sources_->size(); ++id) statuses_.edit()[id].source = SourceId{id};
}

size_t Catalog::bytes_apart_from(const Catalog& other) const {
  const auto apart = [](const auto& own, const auto& theirs, size_t entry_bytes) {
    return own.shares_with(theirs) ? 0 : own->size() * entry_bytes;
  };
  // An allowance for the names and fields that an entry keeps on the heap.
  constexpr size_t kSchemaBytes = sizeof(Schema) + 8 * sizeof(Field);
  constexpr size_t kThreadBytes = 2 * sizeof(ThreadName);
  size_t bytes = apart(sources_, other.sources_, sizeof(SourceInfo)) +
                 apart(statuses_, other.statuses_, sizeof(SourceStatus)) +
                 apart(lanes_, other.lanes_, sizeof(LaneInfo)) +
                 apart(schemas_, other.schemas_, kSchemaBytes);
  if (threads_.shares_with(other.threads_)) return bytes;
  for (size_t i = 0; i < kThreadShards; ++i)
    bytes += sizeof(ThreadShard) + apart((*threads_)[i], (*other.threads_)[i], kThreadBytes);
  return bytes;
}

const ThreadName* Catalog::thread(MachineId machine, Tid tid) const {
  const uint64_t key = thread_key(machine, tid);
  const ThreadShard& shard = (*threads_)[key / kThreadsInARun % kThreadShards];
  const auto found = shard->find(key);
  return found == shard->end() ? nullptr : &found->second;
}

std::vector<ThreadInfo> Catalog::threads() const {
  std::vector<ThreadInfo> all;
  for (const ThreadShard& shard : *threads_) {
    for (const auto& [key, thread] : *shard)
      all.push_back({MachineId{static_cast<uint32_t>(key >> 32)}, thread});
  }
  return all;
}

Pid Catalog::pid_of(const Event& event) const {
  const SourceInfo& source = source_of(event.lane);
  if (source.pid != kNoPid || event.tid == kNoTid) return source.pid;
  const ThreadName* known = thread(source.machine, event.tid);
  return known != nullptr ? known->pid : kNoPid;
}

}  // namespace hvtrace
