#include "export/ctf_sink.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "export/ctf/trace.hpp"
#include "model/event_roles.hpp"

namespace hvtrace {
namespace {

// A stream is a file, and stays open.
constexpr uint32_t kMostCpusOfView = 8192;

ctf::Layout whole_layout() {
  return {
      .environment = R"(tracer_name = "hvtrace";)",
      .event_context =
          "string machine; string source; string kind; string lane; i32 cpu_id; i32 pid; i32 tid; i64 err;"};
}

// Trace Compass chooses its kernel views by the domain, and their names for events by the tracer. Ours are
// perf's.
ctf::Layout kernel_layout(const MachineInfo& machine, std::string subfolder) {
  return {.subfolder = std::move(subfolder),
          .environment = R"(domain = "kernel"; tracer_name = "perf"; sysname = "Linux"; host = )" +
                         ctf::literal(machine.name) + "; hostname = " + ctf::literal(machine.name) +
                         "; release = " + ctf::literal(machine.system.release) + ";",
          .first_fields = " i32 perf_tid; i32 perf_pid;",
          .is_kernel = true};
}

// The folder itself is one trace with every record. Each machine's kernel events are in a subfolder once
// more, as a trace of their own, since viewers of kernels take a trace to be of one machine.
class CtfSink final : public Consumer {
 public:
  explicit CtfSink(OutputFolder& folder) : folder_(folder), whole_(folder, catalog(), whole_layout()) {}

  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      add_to_whole(event);
      const LaneSpec& lane = catalog().lane(event.lane).spec;
      if (lane.kind == LaneKind::kCpu && lane.cpu < kMostCpusOfView &&
          catalog().source_of(event.lane).role == SourceRole::kKernel)
        add_to_kernel(event);
    }
  }
  void consume_side(std::span<const Event> events) override {
    std::vector<Event> sorted(events.begin(), events.end());
    sort_by_time(sorted);
    consume(sorted);
  }

  void flush() override {
    whole_.flush();
    for (auto& [machine, trace] : kernels_) trace.flush();
  }
  void finish() override { flush(); }

 private:
  // The machine and the source, then the lane and the CPU.
  const std::pair<std::string, std::string>& context_of(LaneId id) {
    while (contexts_.size() <= raw(id)) {
      const LaneInfo& lane = catalog().lanes()[contexts_.size()];
      auto& [who, where] = contexts_.emplace_back();
      ctf::put_text(who, catalog().machine(catalog().source(lane.source).machine).name);
      ctf::put_text(who, catalog().source(lane.source).name);
      ctf::put_text(where, lane.spec.kind == LaneKind::kQueue ? lane.spec.name : "");
      ctf::put(where, lane.spec.kind == LaneKind::kCpu ? static_cast<int32_t>(lane.spec.cpu) : -1);
    }
    return contexts_[raw(id)];
  }

  void add_to_whole(const Event& event) {
    const auto& [who, where] = context_of(event.lane);
    head_.assign(who).append(name_of(catalog().schema(event.schema).kind)).append(1, '\0').append(where);
    ctf::put(head_, catalog().pid_of(event));
    ctf::put(head_, event.tid);
    ctf::put(head_, event.error.count());
    whole_.add(event, head_);
  }

  ctf::Trace& kernel_of(const MachineInfo& machine) {
    if (const auto known = kernels_.find(machine.id); known != kernels_.end()) return known->second;
    constexpr size_t kLongestName = 100;
    std::string name = std::string(OutputFolder::kSubfolderPrefix) + machine.name.substr(0, kLongestName);
    std::replace_if(
        name.begin(), name.end(),
        [](uint8_t byte) { return std::isalnum(byte) == 0 && byte != '-' && byte != '.'; }, '_');
    while (!subfolders_.insert(name).second) name += "_" + std::to_string(raw(machine.id));
    return kernels_.try_emplace(machine.id, folder_, catalog(), kernel_layout(machine, name)).first->second;
  }

  void add_to_kernel(const Event& event) {
    const EventRole& role = roles_.of(event);
    if (role.kind != EventKind::kInstant || (role.marker && !role.marks_loss)) return;
    ctf::Trace& trace = kernel_of(catalog().machine(catalog().source_of(event.lane).machine));
    // The format cannot say that a count is unknown, and it is at least one.
    if (role.marks_loss)
      return trace.add_lost(event, event.payload_words > 0 ? std::max<Word>(event.payload[0], 1) : 1);
    head_.clear();
    ctf::put(head_, event.tid);
    ctf::put(head_, catalog().pid_of(event));
    trace.add(event, head_);
  }

  OutputFolder& folder_;
  EventRoles roles_{catalog()};
  ctf::Trace whole_;
  std::map<MachineId, ctf::Trace> kernels_;
  std::set<std::string> subfolders_;
  std::vector<std::pair<std::string, std::string>> contexts_;  // By lane.
  std::string head_;
};

}  // namespace

std::unique_ptr<Sink> make_ctf_sink(OutputFolder& folder) { return std::make_unique<CtfSink>(folder); }

}  // namespace hvtrace
