#include "why/stage.hpp"

#include "record/markers.hpp"

namespace hvtrace::test {
namespace {

constexpr uint32_t kCpusOfEach = 4;
constexpr LaneId kServerLane{3 * kCpusOfEach};
constexpr LaneId kQueueLane{raw(kServerLane) + 1};
constexpr LaneId kFactLane{raw(kServerLane) + 2};
constexpr DiskId kDisk{254U << 20};

std::vector<Schema> stage_schemas(bool contexts) {
  const Field text_name{"name", FieldType::kString};
  const Field flow{"flow", FieldType::kFlow};
  const std::vector<Field> request{{"dev"}, {"sector"}, {"nr_sector"}, {"rwbs", FieldType::kString}};
  const std::vector<Field> command{{"duration", FieldType::kDuration}, {"queued", FieldType::kTime}, flow};
  const Field reason{"exit_reason",
                     FieldType::kUint,
                     {{1, "EXTERNAL_INTERRUPT"},
                      {12, "HLT"},
                      {32, "MSR_WRITE"},
                      {40, "PAUSE_INSTRUCTION"},
                      {48, "EPT_VIOLATION"}}};
  std::vector<Schema> schemas{
      {"sched", "sched_switch", {}, {{"prev_state"}, {"next_pid"}}},
      {"sched", "sched_waking", {}, {{"pid"}, {"target_cpu"}, {contexts ? "context" : "prio"}}},
      {"irq", "irq_handler_entry", {}, {text_name}},
      {"irq", "irq_handler_exit"},
      {"irq", "softirq_entry", {}, {{"vec"}}},
      {"irq", "softirq_exit"},
      {"kvm", "kvm_entry"},
      {"kvm", "kvm_exit", {}, {reason}},
      {"db", "query", EventKind::kBegin, {{"sql", FieldType::kString}}},
      {"db", "query", EventKind::kEnd},
      {"opencl", "enqueue", {}, {flow}},
      {"opencl", "blur", EventKind::kSpan, command},
      {"opencl", "train", EventKind::kSpan, command},
      marker_schemas().at(raw(Marker::kLost)),
      {"block", "block_rq_issue", {}, request},
      {"block", "block_rq_complete", {}, request},
      {"vmscan", "mm_vmscan_direct_reclaim_begin"},
      {"vmscan", "mm_vmscan_direct_reclaim_end"},
      {"net", "netif_rx"},
      {"kvm", "kvm_async_pf_ready"},
      {"writeback", "writeback_dirty_inode_enqueue", {}, {{"ino"}}},
      {"writeback", "writeback_single_inode_start", {}, {{"ino"}}},
      {"profile", "sample", {}, {{"period_ns"}, {"stack", FieldType::kString}}},
  };
  for (Schema& schema : fact_schemas()) schemas.push_back(std::move(schema));
  return schemas;
}

}  // namespace

Stage::Stage(const std::string& path, const StageOptions& options)
    : options_(options), file_(OutputFile(path)) {
  out_.define(TraceInfo{false, now_, options.wall_clock});
  for (const auto& [id, name] : {std::pair(kHost, "host"), {kDb, "db"}, {kWeb, "web"}}) {
    out_.define(MachineInfo{
        MachineId{id},
        name,
        {.disks = {{kDisk, id == kHost ? "sda" : "vda"}}, .hostname = id == kHost ? options.hostname : ""}});
    out_.define(SourceInfo{SourceId{id}, MachineId{id}, "kernel", SourceRole::kKernel});
    for (uint32_t cpu = 0; cpu < kCpusOfEach; ++cpu) {
      out_.define(LaneInfo{LaneId{id * kCpusOfEach + cpu}, SourceId{id}, {LaneKind::kCpu, "", cpu}});
    }
  }
  out_.define(
      SourceInfo{SourceId{3}, MachineId{kDb}, "server", SourceRole::kProcess, Pid{kServer}, {}, Uid{1}});
  out_.define(SourceInfo{SourceId{4}, MachineId{kDb}, "gpu", SourceRole::kDevice, Pid{kServer}, {}, Uid{1}});
  out_.define(SourceInfo{SourceId{5}, kHostMachine, "vm db", SourceRole::kDevice});
  out_.define(LaneInfo{kServerLane, SourceId{3}});
  out_.define(LaneInfo{kQueueLane, SourceId{4}, {LaneKind::kQueue}});
  out_.define(LaneInfo{kFactLane, SourceId{5}, {LaneKind::kQueue}});
  for (uint32_t id = 0; const Schema& schema : stage_schemas(options.contexts))
    out_.define(SchemaInfo{SchemaId{id++}, schema});
  out_.define(VcpuInfo{MachineId{kDb}, 0, Tid{kDbVcpu}});
  out_.define(VcpuInfo{MachineId{kDb}, 1, Tid{kDbSecondVcpu}});
  out_.define(VcpuInfo{MachineId{kWeb}, 0, Tid{kWebVcpu}});

  const std::map<Thread, const char*> names{{kServer, "server"},
                                            {kHolder, "holder"},
                                            {kCruncher, "cruncher"},
                                            {kInnocent, "innocent"},
                                            {kProxy, "proxy"},
                                            {kRouter, "router"},
                                            {kLoop, "loop"},
                                            {kKworker, "kworker/0:1"},
                                            {kBackend, "backend"},
                                            {kEncoder, "encoder"},
                                            {kWebAgent, "hvtrace-agent"},
                                            {kDbMain, "qemu-system-x86"},
                                            {kDbVcpu, "CPU 0/KVM"},
                                            {kDbWorker, "worker"},
                                            {kDbSecondVcpu, "CPU 1/KVM"},
                                            {kWebMain, "qemu-system-x86"},
                                            {kWebVcpu, "CPU 0/KVM"},
                                            {kBurner, "burner"},
                                            {kFio, "fio"},
                                            {kBystander, "bystander"},
                                            {kTracer, "hvtrace"},
                                            {kFlusher, "kworker/u8:0"}};
  for (const auto& [thread, name] : names) {
    const Machine machine = thread < kBackend ? kDb : thread < kDbMain ? kWeb : kHost;
    const int32_t process = thread >= kDbMain && thread < kBurner ? thread / 100 * 100 : thread;
    out_.define(ThreadInfo{MachineId{machine},
                           {Tid{thread}, Pid{process}, name, Pid{1}, process == kDbMain ? "/vms/db" : "/"}});
  }
}

void Stage::add(LaneId lane, Machine machine, Thread thread, uint32_t schema,
                std::initializer_list<Value> values) {
  now_ += 1us;
  if ((!options_.contexts && schema >= kIssue) || (!options_.host_kernel && raw(lane) < kCpusOfEach)) return;
  const Nanos skew = machine == kHost ? 0ns : machine == kDb ? options_.skew : -options_.skew;
  waiting_.push(
      {now_ + skew, machine == kHost ? 0ns : options_.bound, nullptr, lane, SchemaId{schema}, Tid{thread}},
      {values.begin(), values.size()});
  ++records_;
}

void Stage::record(Cpu cpu, Type type, std::initializer_list<Value> values) {
  add(LaneId{cpu.machine * kCpusOfEach + cpu.number}, cpu.machine, running_[cpu], type, values);
}

void Stage::record_of_server(Type type, std::initializer_list<Value> values) {
  add(kServerLane, kDb, kServer, type, values);
}

void Stage::record_on_device(Type type, std::initializer_list<Value> values) {
  add(kQueueLane, kDb, kIdle, type, values);
}

void Stage::fact(Fact fact, std::initializer_list<Value> values) {
  add(kFactLane, kHost, kIdle, kFirstFact + raw(fact), values);
}

void Stage::switch_to(Cpu cpu, Thread next, State previous) {
  record(cpu, kSwitch, {int32_t{previous}, int32_t{next}});
  running_[cpu] = next;
}

void Stage::wake(Cpu cpu, Thread thread, uint32_t target_cpu, WakeContext context) {
  record(cpu, kWaking, {int32_t{thread}, target_cpu, raw(context)});
}

void Stage::block(Cpu cpu, Type stage, uint64_t sector, uint32_t sectors) {
  record(cpu, stage, {raw(kDisk), sector, sectors, sectors == 0 ? "FF" : "WS"});
}

void Stage::write_before(Nanos time) {
  const std::span<const Event> unsorted = waiting_.events();
  std::vector<Event> events(unsorted.begin(), unsorted.end());
  sort_by_time(events);
  const auto later = std::partition_point(events.begin(), events.end(),
                                          [&](const Event& event) { return event.time < time; });
  out_.write({events.begin(), later});
  EventBuffer rest;
  for (auto event = later; event != events.end(); ++event) rest.push(*event);
  waiting_ = std::move(rest);
}

void Stage::flush() { write_before(now_ - abs(options_.skew)); }

void Stage::finish() {
  write_before(kNever);
  out_.finish();
}

}  // namespace hvtrace::test
