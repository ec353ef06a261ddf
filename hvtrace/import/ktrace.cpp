// Zircon's ktrace from before it moved to FXT: format version 0x00020000.
#include <fmt/core.h>

#include "import/importers.hpp"
#include "import/places.hpp"

namespace hvtrace::import {
namespace {

enum EventId : uint32_t {
  kVersion = 0x000,
  kTicksPerMs = 0x001,
  kKernelThreadName = 0x020,
  kThreadName,
  kProcessName,
  kSyscallName,
  kIrqName,
  kProbeName,
  kLastName = 0x02f,
  kIrqEnter = 0x030,
  kIrqExit,
  kSyscallEnter,
  kSyscallExit,
  kContextSwitch = 0x040,
  kVcpuEnter = 0x170,
  kVcpuExit,
  kVcpuBlock,
  kVcpuUnblock,
  kFirstProbe = 0x800,
};
enum Flag : uint32_t { kOnCpu = 1 << 4, kBegins = 2 << 4, kEnds = 4 << 4 };

constexpr size_t kRecordHeadBytes = 16;

class KtraceImporter {
 public:
  explicit KtraceImporter(Stage& stage)
      : stage_(stage),
        machine_(stage.machine()),
        source_(stage.source(machine_, "ktrace", SourceRole::kKernel)) {
    stage.clock.rate.reset();
  }

  // False if the record is malformed.
  bool add(uint32_t tag, std::string_view bytes) {
    const uint32_t event = tag >> 8 & 0xfff;
    if (event == kVersion) return true;
    if (bytes.size() < kRecordHeadBytes) return false;
    if (event >= kKernelThreadName && event <= kLastName) {
      add_name(event, load<uint32_t>(bytes, 4), load<uint32_t>(bytes, 8), until_nul(bytes.substr(12)));
      return true;
    }
    payload_ = bytes.substr(kRecordHeadBytes);
    if (event == kTicksPerMs) {
      const uint64_t per_ms = argument(0) | uint64_t{argument(1)} << 32;
      if (const Rate rate{per_ms * 1000, 1}; per_ms <= UINT32_MAX && rate.valid()) stage_.clock.rate = rate;
      return true;
    }
    const auto stamp = unwrapper_.next(load<uint64_t>(bytes, 8));
    if (!stamp) return false;
    const auto owner = load<uint32_t>(bytes, 4);
    if (event >= kIrqEnter && event <= kSyscallExit) {
      add_entry_or_exit(event, *stamp, owner >> 8, owner & 0xff);
    } else if (event == kContextSwitch) {
      add_switch(*stamp, Tid{fold_id(owner)});
    } else {
      add_other(tag, event, *stamp, owner);
    }
    return true;
  }

 private:
  uint32_t argument(size_t index) const {
    return payload_.size() >= 4 * index + 4 ? load<uint32_t>(payload_, 4 * index) : 0;
  }
  LaneId cpu_lane(uint32_t cpu) { return stage_.lane(source_, {LaneKind::kCpu, "", cpu}); }
  Tid running_on(uint32_t cpu) { return running_.try_emplace(cpu, Tid{0}).first->second; }

  std::string name_of(uint32_t table, uint32_t id, std::string_view otherwise = {}) const {
    const auto found = names_.find({table, id});
    return found != names_.end() ? found->second
           : otherwise.empty()   ? ""
                                 : fmt::format("{} {}", otherwise, id);
  }

  void add_name(uint32_t table, uint32_t id, uint32_t owner, std::string_view name) {
    stage_.set_name(names_, std::pair(table, id), name);
    if (table == kThreadName)
      stage_.name_thread(machine_, {Tid{fold_id(id)}, Pid{fold_id(owner)}, std::string(name)});
    if (table == kProcessName)
      stage_.name_thread(machine_, {Tid{fold_id(id)}, Pid{fold_id(id)}, std::string(name)});
  }

  void add_entry_or_exit(uint32_t event, Stamp stamp, uint32_t number, uint32_t cpu) {
    const bool irq = event <= kIrqExit;
    draft_.start(irq ? "irq" : "syscall",
                 irq ? name_of(kIrqName, number, "irq") : name_of(kSyscallName, number, "syscall"),
                 event % 2 == 0 ? EventKind::kBegin : EventKind::kEnd);
    draft_.add("number", FieldType::kUint, number);
    // A system call belongs to its thread, which may move; an interrupt, to its CPU.
    const Tid tid = irq || running_on(cpu) == Tid{0} ? kNoTid : running_on(cpu);
    stage_.add({stamp, tid == kNoTid ? cpu_lane(cpu) : stage_.lane(source_, {}, raw(tid)), {}, tid}, draft_);
  }

  void add_switch(Stamp stamp, Tid previous) {
    // The kernel's states: initial, ready, running, blocked, blocked on a read lock, sleeping, suspended,
    // dead.
    constexpr std::array<uint64_t, 8> kZirconStates{0, 1, 1, 3, 3, 3, 2, 5};
    const uint32_t packed = argument(1);
    const uint32_t cpu = packed & 0xff;
    const Tid next{fold_id(argument(0))};
    const auto name = [&](Tid tid, uint32_t kernel_thread) {
      return tid != Tid{0} ? name_of(kThreadName, static_cast<uint32_t>(tid))
                           : name_of(kKernelThreadName, kernel_thread);
    };
    start_zircon_switch(draft_, {previous, name(previous, argument(2)), packed >> 16 & 0xff},
                        kZirconStates.at(packed >> 8 & 7), {next, name(next, argument(3)), packed >> 24});
    running_[cpu] = next;
    stage_.add({stamp, cpu_lane(cpu), {}, previous}, draft_);
  }

  void add_other(uint32_t tag, uint32_t event, Stamp stamp, uint32_t owner) {
    if (event >= kVcpuEnter && event <= kVcpuUnblock) {
      draft_.start("vcpu", event <= kVcpuExit ? "guest" : "blocked",
                   event % 2 == 0 ? EventKind::kBegin : EventKind::kEnd);
    } else {
      const EventKind kind = (tag & kBegins) != 0 ? EventKind::kBegin
                             : (tag & kEnds) != 0 ? EventKind::kEnd
                                                  : EventKind::kInstant;
      const bool probe = event >= kFirstProbe;
      draft_.start(probe ? "probe" : "ktrace",
                   probe ? name_of(kProbeName, event - kFirstProbe, "probe") : fmt::format("0x{:03x}", event),
                   kind);
    }
    if (event == kVcpuExit) {
      draft_.add("reason", FieldType::kUint, argument(0));
      draft_.add("address", FieldType::kAddress, uint64_t{argument(1)} << 32 | argument(2));
    } else {
      // A probe's 16 bytes are two 64-bit numbers.
      const bool wide = event >= kFirstProbe && payload_.size() == 16;
      for (size_t i = 0; i < std::min<size_t>(payload_.size() / (wide ? 8 : 4), 4); ++i) {
        draft_.add(fmt::format("arg{}", i + 1), FieldType::kUint,
                   wide ? load<uint64_t>(payload_, 8 * i) : argument(i));
      }
    }
    const Tid tid = (tag & kOnCpu) != 0 ? kNoTid : Tid{fold_id(owner)};
    stage_.add({stamp, tid == kNoTid ? cpu_lane(owner) : stage_.lane(source_, {}, raw(tid)), {}, tid},
               draft_);
  }

  Stage& stage_;
  MachineId machine_;
  SourceId source_;
  Unwrapper unwrapper_{stage_};
  Draft draft_;
  std::string_view payload_;                                    // Of the record at hand.
  std::map<std::pair<uint32_t, uint32_t>, std::string> names_;  // By the event that named it, and id.
  std::map<uint32_t, Tid> running_;                             // By CPU.
};

}  // namespace

void import_ktrace(ByteStream& bytes, Stage& stage) {
  KtraceImporter importer(stage);
  for (std::string_view head; !(head = bytes.peek(4)).empty();) {
    const auto where = [start = bytes.offset()] { return "byte " + std::to_string(start); };
    const uint32_t tag = head.size() < 4 ? 0 : load<uint32_t>(head, 0);
    const size_t size = 8 * (tag & 0xf);
    const std::string_view record = bytes.take(size);
    if (size == 0 || record.size() < size) {
      // The unused end of a buffer is zeros.
      while (bytes.peek(1).starts_with('\0')) bytes.skip(1);
      if (size == 0 && bytes.peek(1).empty()) return;
      return stage.reject(where(), "this record was never finished, and nothing after it can be read");
    }
    if (!importer.add(tag, record))
      stage.reject(where(), "the record is too short, or its time is out of range");
  }
}

}  // namespace hvtrace::import
