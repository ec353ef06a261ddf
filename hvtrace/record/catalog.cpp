#include "record/catalog.hpp"

#include "base/error.hpp"
#include "base/overloaded.hpp"

namespace hvtrace {
namespace {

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
                   place(machines_, raw(info.id), true, "machine") = info;
                 },
                 [&](const SourceInfo& info) {
                   require(raw(info.machine) < machines_.size(), "source");
                   place(sources_, raw(info.id), reuse_, "source") = info;
                   place(statuses_, raw(info.id), reuse_, "source") = {.source = info.id};
                 },
                 [&](const LaneInfo& info) {
                   require(raw(info.source) < sources_.size(), "lane");
                   place(lanes_, raw(info.id), reuse_, "lane") = info;
                 },
                 [&](const SchemaInfo& info) {
                   require(raw(info.id) == schemas_.size() && info.schema.valid(), "schema");
                   schemas_.push_back(info.schema);
                 },
                 [&](const ThreadInfo& info) {
                   require(raw(info.machine) < machines_.size(), "thread");
                   const uint64_t key = thread_key(info.machine, info.thread.tid);
                   if (info.thread.withdrawn()) {
                     threads_.erase(key);
                   } else {
                     threads_[key] = info.thread;
                   }
                 },
                 [&](const SourceStatus& status) {
                   require(raw(status.source) < sources_.size(), "ledger");
                   statuses_[raw(status.source)] = status;
                 },
                 [&](const VcpuInfo& info) {
                   require(raw(info.machine) < machines_.size(), "virtual CPU");
                   vcpus_.push_back(info);
                 },
                 [&](const ClockKnot& knot) { require(raw(knot.source) < sources_.size(), "clock map"); },
             },
             definition);
}

const ThreadName* Catalog::thread(MachineId machine, Tid tid) const {
  const auto found = threads_.find(thread_key(machine, tid));
  return found == threads_.end() ? nullptr : &found->second;
}

std::vector<ThreadInfo> Catalog::threads() const {
  std::vector<ThreadInfo> all;
  all.reserve(threads_.size());
  for (const auto& [key, thread] : threads_)
    all.push_back({MachineId{static_cast<uint32_t>(key >> 32)}, thread});
  return all;
}

Pid Catalog::pid_of(const Event& event) const {
  const SourceInfo& source = source_of(event.lane);
  if (source.pid != kNoPid || event.tid == kNoTid) return source.pid;
  const ThreadName* known = thread(source.machine, event.tid);
  return known != nullptr ? known->pid : kNoPid;
}

}  // namespace hvtrace
