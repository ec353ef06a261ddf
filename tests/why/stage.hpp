// A made-up host with two KVM guests, db and web, which writes their kernels' records to a trace as it is
// told.
#pragma once

#include <map>

#include "file/trace_writer.hpp"
#include "record/batch_builder.hpp"
#include "record/facts.hpp"

namespace hvtrace::test {

struct StageOptions {
  Nanos bound{};         // Of the guests' clocks.
  Nanos skew{};          // How far they really are off: db's by this, and web's the other way.
  bool contexts = true;  // Otherwise the trace has only the events and fields of release 1.0.
  bool host_kernel = true;
  std::string hostname{};
  Nanos wall_clock = 1'772'620'327s;
};

class Stage {
 public:
  enum Machine : uint32_t { kHost, kDb, kWeb };
  // The first of a hypervisor's threads is its process.
  enum Thread : int32_t {
    kIdle = 0,
    kServer = 50,
    kHolder,
    kCruncher,
    kInnocent,
    kProxy,
    kRouter,
    kLoop,
    kKworker,  // In db.
    kBackend = 60,
    kEncoder,
    kWebAgent,  // In web.
    kDbMain = 100,
    kDbVcpu,
    kDbWorker,
    kDbSecondVcpu,
    kWebMain = 200,
    kWebVcpu,
    kBurner = 300,
    kFio,
    kBystander,
    kTracer,
    kFlusher,
  };
  enum State : int32_t { kRunnable = 0, kSleeps = 1, kBlocks = 2 };
  enum Exit : uint32_t { kInterrupt = 1, kHalt = 12, kMsrWrite = 32, kPauseLoop = 40, kPageFault = 48 };
  enum Type : uint32_t {
    kSwitch,
    kWaking,
    kIrqEntry,
    kIrqExit,
    kSoftirqEntry,
    kSoftirqExit,
    kEntry,
    kExit,
    kBegin,
    kEnd,
    kEnqueue,
    kKernel,
    kOtherKernel,
    kLost,
    kIssue,
    kComplete,
    kReclaimBegin,
    kReclaimEnd,
    kLocalSend,
    kPageReady,
    kDirty,
    kWriteBack,
    kSample,
    kFirstFact,  // Since release 1.0.
  };
  struct Cpu {
    Machine machine;
    uint32_t number = 0;

    auto operator<=>(const Cpu&) const = default;
  };

  Stage(const std::string& path, const StageOptions& options);

  Nanos now() const { return now_; }
  uint64_t records() const { return records_; }
  void pass(Nanos time) { now_ += time; }

  // Each of these takes a microsecond.
  void record(Cpu cpu, Type type, std::initializer_list<Value> values = {});
  void record_of_server(Type type, std::initializer_list<Value> values);
  void record_on_device(Type type, std::initializer_list<Value> values);
  void fact(Fact fact, std::initializer_list<Value> values);
  void switch_to(Cpu cpu, Thread next, State previous);
  void wake(Cpu cpu, Thread thread, uint32_t target_cpu = 0, WakeContext context = WakeContext::kThread);
  void block(Cpu cpu, Type stage, uint64_t sector, uint32_t sectors);

  // A kernel's source has the id of its machine.
  void set_status(const SourceStatus& status) { out_.define(status); }

  // Writes what is older than any record that can still come.
  void flush();
  void finish();

 private:
  void add(LaneId lane, Machine machine, Thread thread, uint32_t schema, std::initializer_list<Value> values);
  void write_before(Nanos time);

  StageOptions options_;
  TraceWriter file_;
  BatchBuilder out_{file_};
  EventBuffer waiting_;
  std::map<Cpu, Thread> running_;
  Nanos now_ = 100s;
  uint64_t records_ = 0;
};

}  // namespace hvtrace::test
