// What can happen to a query, and its true cause.
#include "base/error.hpp"
#include "why/story.hpp"

namespace hvtrace::test {

std::span<const Story::Episode> Story::episodes() {
  using why::Kind;
  static const std::vector<Episode> all{
      {"runs", &Story::runs, Kind::kRunning, "server 50"},
      {"guest_hog", &Story::guest_hog, Kind::kCpuWait, "cruncher 52"},
      {"host_hog", &Story::host_hog, Kind::kPreempted, "burner 300"},
      {"vm_hog", &Story::vm_hog, Kind::kPreempted, "VM web, running encoder"},
      {"quota", &Story::quota, Kind::kQuota, "cgroup /vms"},
      {"slow_exit", &Story::slow_exit, Kind::kHypervisor, "QEMU of db"},
      {"paged_out", &Story::paged_out, Kind::kMemory, "the memory of db"},
      {"pages_are_mapped_again", &Story::pages_are_mapped_again, Kind::kMemory, "the memory of db"},
      {"page_comes_later", &Story::page_comes_later, Kind::kMemory, "the memory of db"},
      {"sleeps", &Story::sleeps, Kind::kTimer, "server 50"},
      {"sleeps_while_preempted", &Story::sleeps_while_preempted, Kind::kTimer, "server 50"},
      {"late_timer", &Story::late_timer, Kind::kPreempted, "burner 300"},
      {"timer_behind_preemption", &Story::timer_behind_preemption, Kind::kUnknown, ""},
      {"lock", &Story::lock, Kind::kTimer, "holder 51"},
      {"lock_with_timeout", &Story::lock_with_timeout, Kind::kTimer, "holder 51"},
      {"timeout_behind_writes", &Story::timeout_behind_writes, Kind::kDisk, "vda of db"},
      {"timeout_behind_work", &Story::timeout_behind_work, Kind::kRunning, "holder 51"},
      {"sleeps_beside_busy_worker", &Story::sleeps_beside_busy_worker, Kind::kTimer, "server 50"},
      {"disk_limit", &Story::disk_limit, Kind::kDisk, "vda of db"},
      {"busy_disk", &Story::busy_disk, Kind::kDisk, "fio 301"},
      {"writeback", &Story::writeback, Kind::kDisk, "burner 300"},
      {"slow_flush", &Story::slow_flush, Kind::kDisk, "fio 301"},
      {"starved_worker", &Story::starved_worker, Kind::kPreempted, "burner 300"},
      {"reclaim", &Story::reclaim, Kind::kMemory, "reclaim on db"},
      {"pause", &Story::pause, Kind::kPaused, "VM db"},
      {"remote_server", &Story::remote_server, Kind::kRunning, "backend 60"},
      {"reply_to_awake_hypervisor", &Story::reply_to_awake_hypervisor, Kind::kRunning, "backend 60"},
      {"brief_reply", &Story::brief_reply, Kind::kTimer, "backend 60"},
      {"network", &Story::network, Kind::kNetwork, "the network of db"},
      {"host_server", &Story::host_server, Kind::kRunning, "fio 301"},
      {"reply_to_awake_reader", &Story::reply_to_awake_reader, Kind::kRunning, "fio 301"},
      {"reply_in_two_parts", &Story::reply_in_two_parts, Kind::kRunning, "fio 301"},
      {"reply_after_stray_packet", &Story::reply_after_stray_packet, Kind::kRunning, "fio 301"},
      {"unseen_reply", &Story::unseen_reply, Kind::kUnknown, ""},
      {"loopback", &Story::loopback, Kind::kRunning, "proxy 54"},
      {"event_loop", &Story::event_loop, Kind::kTimer, "router 55"},
      {"slow_kernel", &Story::slow_kernel, Kind::kDevice, "blur"},
      {"kernel_ahead", &Story::kernel_ahead, Kind::kDevice, "train"},
      {"spins", &Story::spins, Kind::kPreempted, "burner 300"},
  };
  return all;
}

const Story::Episode& Story::episode(std::string_view name) {
  for (const Episode& one : episodes()) {
    if (one.name == name) return one;
  }
  throw Error("there is no such episode");
}

void Story::runs(Nanos length) { stage.pass(length); }

void Story::guest_hog(Nanos length) {
  stage.switch_to(kGuest, kCruncher, kRunnable);
  stage.pass(length);
  stage.switch_to(kGuest, kServer, kRunnable);
}

void Story::host_hog(Nanos length) {
  preempt(kBurner, [&] { stage.pass(length); });
}

void Story::vm_hog(Nanos length) {
  stage.switch_to(kWebCore, kBurner, kRunnable);
  preempt(kWebVcpu, [&] { stage.pass(length); });
  stage.switch_to(kWebCore, kWebVcpu, kRunnable);
  stage.record(kWebCore, Stage::kEntry);
}

// The CPU is not idle meanwhile, and the limit is that of an ancestor.
void Story::quota(Nanos length) {
  const auto sample = [&] {
    stage.fact(Fact::kQuota, {"/vms", 20ms + 0ns, 100ms + 0ns, throttled_, throttled_periods_});
  };
  sample();
  preempt(kBurner, [&] { stage.pass(length); });
  throttled_ += length;
  ++throttled_periods_;
  sample();
}

void Story::slow_exit(Nanos length) {
  stage.record(kVcpuCore, Stage::kExit, {uint32_t{Stage::kMsrWrite}});
  stage.pass(length);
  stage.record(kVcpuCore, Stage::kEntry);
}

void Story::paged_out(Nanos length) {
  const uint64_t sector = next_id_++;
  stage.record(kVcpuCore, Stage::kExit, {uint32_t{Stage::kPageFault}});
  stage.block(kVcpuCore, Stage::kIssue, sector, 8);
  stage.switch_to(kVcpuCore, kIdle, kBlocks);
  stage.pass(length);
  interrupt(kSharedCore, "ahci", [&] {
    stage.block(kSharedCore, Stage::kComplete, sector, 8);
    resume(WakeContext::kInterrupt);
  });
}

// The disk is quick, and most of the time goes in faults that only compute.
void Story::pages_are_mapped_again(Nanos length) {
  constexpr int kPages = 10;
  for (int page = 0; page < kPages; ++page) {
    paged_out(length / kPages / 4);
    stage.record(kVcpuCore, Stage::kExit, {uint32_t{Stage::kPageFault}});
    stage.pass(length / kPages * 3 / 4);
    stage.record(kVcpuCore, Stage::kEntry);
  }
}

void Story::page_comes_later(Nanos length) {
  stage.switch_to(kGuest, kInnocent, kBlocks);
  stage.pass(length);
  stage.record(kVcpuCore, Stage::kPageReady);
  wake_by_timer(kServer);
}

void Story::sleeps(Nanos length) {
  halt_for(length);
  resume(WakeContext::kInterrupt);
  wake_by_timer(kServer);
}

// The vCPU is preempted under another thread, and the timer interrupts that thread.
void Story::sleeps_while_preempted(Nanos length) {
  stage.switch_to(kGuest, kInnocent, kSleeps);
  host_hog(length / 2);
  stage.pass(length / 2);
  wake_by_timer(kServer);
}

void Story::late_timer(Nanos length) {
  halt_for(10us);
  stage.switch_to(kVcpuCore, kBurner, kRunnable);
  stage.wake(kVcpuCore, kDbVcpu, kVcpuCore.number, WakeContext::kInterrupt);
  stage.pass(length);
  stage.switch_to(kVcpuCore, kDbVcpu, kRunnable);
  stage.record(kVcpuCore, Stage::kEntry);
  wake_by_timer(kServer);
}

// The vCPU never halts, so nothing shows when the timer was due.
void Story::timer_behind_preemption(Nanos length) {
  stage.switch_to(kGuest, kInnocent, kSleeps);
  host_hog(length);
  stage.pass(kLongestSkew);
  wake_by_timer(kServer);
}

void Story::lock(Nanos length) {
  stage.switch_to(kGuest, kInnocent, kSleeps);
  stage.pass(length);
  wake_by_timer(kHolder);
  stage.wake(kGuest, kServer);
  stage.switch_to(kGuest, kServer, kSleeps);
}

// As in a check for deadlocks.
void Story::lock_with_timeout(Nanos length) {
  sleeps(length * 2 / 3);
  lock(length / 3);
}

// The holder waits for two requests in turn, and the time-out comes during the second.
void Story::timeout_behind_writes(Nanos length) {
  const auto issue = [&](Stage::Thread next) {
    stage.block(kGuest, Stage::kIssue, next_id_, 16);
    stage.switch_to(kGuest, next, kBlocks);
  };
  const auto complete = [&] {
    interrupt(kGuest, "virtio1-req.0", [&] {
      stage.block(kGuest, Stage::kComplete, next_id_++, 16);
      stage.wake(kGuest, kHolder, 0, WakeContext::kInterrupt);
    });
    stage.switch_to(kGuest, kHolder, kRunnable);
  };
  wake_by_timer(kHolder);
  issue(kServer);
  stage.switch_to(kGuest, kInnocent, kSleeps);
  stage.pass(length / 3);
  complete();
  issue(kInnocent);
  stage.pass(length / 3);
  wake_by_timer(kServer);
  stage.switch_to(kGuest, kInnocent, kSleeps);
  stage.pass(length / 3);
  complete();
  stage.wake(kGuest, kServer);
  stage.switch_to(kGuest, kServer, kSleeps);
}

// The holder begins by waking a helper, as a database does its log writer.
void Story::timeout_behind_work(Nanos length) {
  stage.wake(kGuest, kHolder, 0, WakeContext::kInterrupt);
  stage.switch_to(kGuest, kHolder, kSleeps);
  stage.wake(kGuest, kProxy);
  stage.switch_to(kGuest, kProxy, kRunnable);
  stage.switch_to(kGuest, kHolder, kSleeps);
  stage.pass(length * 2 / 3);
  wake_by_timer(kServer);
  stage.switch_to(kGuest, kHolder, kSleeps);
  stage.pass(length / 3);
  stage.wake(kGuest, kServer);
  stage.switch_to(kGuest, kServer, kSleeps);
}

// It looks much like a time-out. But the worker answers others all the while, and then the server at once.
void Story::sleeps_beside_busy_worker(Nanos length) {
  stage.switch_to(kGuest, kInnocent, kRunnable);
  wake_by_timer(kLoop);
  stage.switch_to(kGuest, kServer, kRunnable);
  stage.switch_to(kGuest, kLoop, kSleeps);
  for (int answer = 0; answer < 4; ++answer) {
    stage.pass(length / 4);
    stage.wake(kGuest, kRouter);
    stage.switch_to(kGuest, kRouter, kRunnable);
    stage.switch_to(kGuest, kLoop, kSleeps);
  }
  wake_by_timer(kServer);
  stage.switch_to(kGuest, kLoop, kSleeps);
  stage.wake(kGuest, kServer);
  stage.switch_to(kGuest, kServer, kSleeps);
}

// `in_host` ends by waking the hypervisor's worker, which then does the request.
void Story::request_disk(const std::function<void()>& in_host) {
  const uint64_t sector = next_id_++;
  stage.block(kGuest, Stage::kIssue, sector, 16);
  stage.wake(kVcpuCore, kDbMain, kSharedCore.number);
  halt_for(5us, kBlocks);
  in_host();
  visit(kDbWorker, [&] { stage.wake(kSharedCore, kDbMain, kSharedCore.number); });
  visit(kDbMain, [&] { resume(WakeContext::kThread); });
  const Stage::Thread first = random_() % 2 == 0 ? kServer : kKworker;
  interrupt(kGuest, "virtio1-req.0", [&] {
    stage.block(kGuest, Stage::kComplete, sector, 16);
    stage.wake(kGuest, first, 0, WakeContext::kInterrupt);
  });
  stage.switch_to(kGuest, first, kRunnable);
  if (first == kServer) return;
  stage.wake(kGuest, kServer);
  stage.switch_to(kGuest, kServer, kSleeps);
}

// Half way, hvtrace pings the hypervisor.
void Story::disk_limit(Nanos length) {
  request_disk([&] {
    visit(kDbMain, [&] {});
    stage.pass(length / 2);
    stage.wake(kSharedCore, kTracer, kSharedCore.number, WakeContext::kInterrupt);
    visit(kTracer, [&] { stage.wake(kSharedCore, kDbMain, kSharedCore.number); });
    visit(kDbMain, [&] {});
    stage.pass(length / 2);
    stage.wake(kSharedCore, kDbMain, kSharedCore.number, WakeContext::kInterrupt);
    visit(kDbMain, [&] { stage.wake(kSharedCore, kDbWorker, kSharedCore.number); });
  });
}

void Story::queue_behind(Stage::Thread submitter, Nanos length, const std::function<void()>& first_step) {
  constexpr uint64_t kAhead = 8;
  const uint64_t first = std::exchange(next_id_, next_id_ + kAhead + 1);
  stage.wake(kSharedCore, submitter, kSharedCore.number, WakeContext::kInterrupt);
  visit(submitter, [&] {
    first_step();
    for (uint64_t i = 0; i < kAhead; ++i) stage.block(kSharedCore, Stage::kIssue, first + i, 2048);
  });
  request_disk([&] {
    visit(kDbMain, [&] { stage.wake(kSharedCore, kDbWorker, kSharedCore.number); });
    visit(
        kDbWorker, [&] { stage.block(kSharedCore, Stage::kIssue, first + kAhead, 16); }, kBlocks);
    for (uint64_t i = 0; i < kAhead; ++i) {
      stage.pass(length / int64_t{kAhead});
      interrupt(kSharedCore, "ahci", [&] { stage.block(kSharedCore, Stage::kComplete, first + i, 2048); });
    }
    interrupt(kSharedCore, "ahci", [&] {
      stage.block(kSharedCore, Stage::kComplete, first + kAhead, 16);
      stage.wake(kSharedCore, kDbWorker, kSharedCore.number, WakeContext::kInterrupt);
    });
  });
}

void Story::busy_disk(Nanos length) {
  queue_behind(kFio, length, [] {});
}

void Story::writeback(Nanos length) {
  const uint64_t inode = next_id_++;
  visit(
      kBurner, [&] { stage.record(kSharedCore, Stage::kDirty, {inode}); }, kRunnable);
  queue_behind(kFlusher, length, [&] { stage.record(kSharedCore, Stage::kWriteBack, {inode}); });
}

// The disk has taken another's writes into its cache, and has no other request by the time of the flush.
void Story::slow_flush(Nanos length) {
  const auto complete = [&](uint64_t sector, uint32_t sectors, const std::function<void()>& then) {
    interrupt(kSharedCore, "ahci", [&] {
      stage.block(kSharedCore, Stage::kComplete, sector, sectors);
      then();
    });
  };
  // The writes of earlier episodes are flushed first, or those could be most of the cache.
  visit(
      kFio, [&] { stage.block(kSharedCore, Stage::kIssue, 0, 0); }, kRunnable);
  complete(UINT64_MAX, 0, [] {});
  for (int i = 0; i < 16; ++i) {
    visit(
        kFio, [&] { stage.block(kSharedCore, Stage::kIssue, next_id_, 2048); }, kRunnable);
    complete(next_id_++, 2048, [] {});
  }
  request_disk([&] {
    visit(kDbMain, [&] { stage.wake(kSharedCore, kDbWorker, kSharedCore.number); });
    visit(
        kDbWorker, [&] { stage.block(kSharedCore, Stage::kIssue, 0, 0); }, kBlocks);
    stage.pass(length);
    complete(UINT64_MAX, 0,
             [&] { stage.wake(kSharedCore, kDbWorker, kSharedCore.number, WakeContext::kInterrupt); });
  });
}

void Story::starved_worker(Nanos length) {
  request_disk([&] {
    visit(kDbMain, [&] { stage.wake(kSharedCore, kDbWorker, kSharedCore.number); });
    visit(
        kBurner, [&] { stage.pass(length); }, kRunnable);
  });
}

// It runs for a part, and is made to wait for the rest.
void Story::reclaim(Nanos length) {
  stage.record(kGuest, Stage::kReclaimBegin);
  stage.pass(length / 2);
  sleeps(length / 2);
  stage.record(kGuest, Stage::kReclaimEnd);
}

void Story::pause(Nanos length) {
  stage.record(kVcpuCore, Stage::kExit, {uint32_t{Stage::kInterrupt}});
  stage.switch_to(kVcpuCore, kIdle, kSleeps);
  stage.fact(Fact::kPause, {"db"});
  stage.pass(length);
  stage.fact(Fact::kResume, {"db"});
  resume(WakeContext::kThread);
}

void Story::ask_backend(const std::function<void()>& works_and_replies) {
  stage.wake(kVcpuCore, kDbMain, kSharedCore.number);
  halt_for(5us);
  visit(kDbMain, [&] { stage.wake(kSharedCore, kWebMain, kSharedCore.number); });
  visit(kWebMain, [] {});
  receive(kWebGuest, kBackend);
  works_and_replies();
  visit(kDbMain, [&] { resume(WakeContext::kThread); });
  receive(kGuest, kServer);
  // It tidies up for longer than the clocks are off. Otherwise no trace could tell it from the encoder.
  stage.pass(kLongestSkew);
  stage.switch_to(kWebGuest, kEncoder, kSleeps);
}

void Story::remote_server(Nanos length) {
  ask_backend([&] {
    stage.pass(length);
    stage.wake(kWebCore, kWebMain, kSharedCore.number);
    visit(kWebMain, [&] { stage.wake(kSharedCore, kDbMain, kSharedCore.number); });
  });
}

// Only an acknowledgement, half way, wakes the hypervisor. For the reply, a timer has just done that.
void Story::reply_to_awake_hypervisor(Nanos length) {
  ask_backend([&] {
    stage.pass(length / 2);
    stage.wake(kWebCore, kWebMain, kSharedCore.number);
    visit(kWebMain, [&] { stage.wake(kSharedCore, kDbMain, kSharedCore.number); });
    visit(kDbMain, [] {});
    stage.pass(length / 2);
    stage.wake(kSharedCore, kDbMain, kSharedCore.number, WakeContext::kInterrupt);
    stage.wake(kWebCore, kWebMain, kSharedCore.number);
    visit(kWebMain, [] {});
  });
}

// The backend replies so soon after its sleep that by its guest's clock the encoder may still be running.
void Story::brief_reply(Nanos length) {
  ask_backend([&] {
    stage.switch_to(kWebGuest, kEncoder, kSleeps);
    stage.pass(length);
    stage.wake(kWebGuest, kBackend, 0, WakeContext::kInterrupt);
    stage.switch_to(kWebGuest, kBackend, kRunnable);
    stage.wake(kWebCore, kWebMain, kSharedCore.number);
    visit(kWebMain, [&] { stage.wake(kSharedCore, kDbMain, kSharedCore.number); });
  });
}

// The packet interrupts an innocent thread on both machines.
void Story::network(Nanos length) {
  stage.switch_to(kGuest, kInnocent, kSleeps);
  stage.pass(length);
  stage.record(kSharedCore, Stage::kSoftirqEntry, {kReceiveSoftirq});
  stage.wake(kSharedCore, kDbMain, kSharedCore.number, WakeContext::kSoftirq);
  stage.record(kSharedCore, Stage::kSoftirqExit);
  visit(kDbMain, [] {});
  receive(kGuest, kServer);
}

// It is reached through a serial port, whose reader hvtrace's pings wake in vain.
void Story::ask_host_server() {
  stage.wake(kVcpuCore, kDbMain, kSharedCore.number);
  stage.switch_to(kGuest, kInnocent, kSleeps);
  visit(kDbMain, [&] {
    stage.wake(kSharedCore, kFio, kSecondVcpuCore.number);
    stage.switch_to(kSecondVcpuCore, kFio, kRunnable);
  });
}

void Story::interrupt_port() {
  visit(kDbMain, [] {});
  interrupt(kGuest, "virtio0-virtqueues", [&] { stage.wake(kGuest, kServer, 0, WakeContext::kInterrupt); });
}

void Story::ping_port() {
  stage.wake(kSharedCore, kTracer, kSharedCore.number, WakeContext::kInterrupt);
  visit(kTracer, [&] { stage.wake(kSharedCore, kDbMain, kSharedCore.number); });
  interrupt_port();
}

void Story::reply_after_ping(Nanos length) {
  stage.pass(length / 2);
  ping_port();
  stage.switch_to(kGuest, kServer, kRunnable);
  stage.switch_to(kGuest, kInnocent, kSleeps);
  stage.pass(length / 2);
  stage.wake(kSecondVcpuCore, kDbMain, kSharedCore.number);
  stage.switch_to(kSecondVcpuCore, kDbSecondVcpu, kSleeps);
  interrupt_port();
  stage.switch_to(kGuest, kServer, kRunnable);
}

void Story::host_server(Nanos length) {
  ask_host_server();
  reply_after_ping(length);
}

// The reply comes just after a ping, while the reader waits for its CPU, and so wakes nobody in the guest.
void Story::reply_to_awake_reader(Nanos length) {
  ask_host_server();
  stage.pass(length / 2);
  ping_port();
  stage.switch_to(kGuest, kServer, kRunnable);
  stage.switch_to(kGuest, kCruncher, kSleeps);
  stage.pass(length / 2 - kLongestSkew);
  ping_port();
  stage.pass(kLongestSkew);
  stage.wake(kSecondVcpuCore, kDbMain, kSharedCore.number);
  stage.switch_to(kSecondVcpuCore, kDbSecondVcpu, kSleeps);
  visit(kDbMain, [] {});
  interrupt(kGuest, "virtio0-virtqueues", [] {});
  stage.switch_to(kGuest, kServer, kRunnable);
}

// The hypervisor wakes the server when it has read the first part, just as it did with the request.
void Story::reply_in_two_parts(Nanos length) {
  const auto send = [&] {
    stage.wake(kSecondVcpuCore, kDbMain, kSharedCore.number);
    stage.switch_to(kSecondVcpuCore, kDbSecondVcpu, kSleeps);
  };
  ask_host_server();
  stage.pass(length);
  send();
  visit(kDbMain, [&] { stage.wake(kSharedCore, kFio, kSecondVcpuCore.number); });
  stage.switch_to(kSecondVcpuCore, kFio, kRunnable);
  send();
  interrupt_port();
  stage.switch_to(kGuest, kServer, kRunnable);
}

// Another VM sends a packet that nobody waits for, well before a ping wakes the reader.
void Story::reply_after_stray_packet(Nanos length) {
  ask_host_server();
  stage.pass(length / 4);
  stage.wake(kSharedCore, kWebMain, kSharedCore.number, WakeContext::kInterrupt);
  visit(kWebMain, [&] { stage.wake(kSharedCore, kDbMain, kSharedCore.number); });
  visit(kDbMain, [] {});
  reply_after_ping(length * 3 / 4);
}

// The server only takes the request. Somebody else replies, when a timer has just woken the hypervisor.
void Story::unseen_reply(Nanos length) {
  ask_host_server();
  stage.switch_to(kSecondVcpuCore, kDbSecondVcpu, kSleeps);
  stage.pass(length);
  stage.wake(kSharedCore, kDbMain, kSharedCore.number, WakeContext::kInterrupt);
  interrupt_port();
  stage.switch_to(kGuest, kServer, kRunnable);
}

void Story::loopback(Nanos length) {
  stage.wake(kGuest, kProxy);
  stage.switch_to(kGuest, kProxy, kSleeps);
  stage.pass(length);
  stage.record(kGuest, Stage::kLocalSend);
  stage.record(kGuest, Stage::kSoftirqEntry, {kReceiveSoftirq});
  stage.wake(kGuest, kServer, 0, WakeContext::kSoftirq);
  stage.record(kGuest, Stage::kSoftirqExit);
  stage.switch_to(kGuest, kServer, kSleeps);
}

// The request reaches the loop by way of the router. Before that, the loop serves somebody else.
void Story::event_loop(Nanos length) {
  stage.wake(kGuest, kRouter);
  stage.switch_to(kGuest, kRouter, kSleeps);
  stage.switch_to(kGuest, kInnocent, kSleeps);
  stage.pass(length / 2);
  stage.wake(kGuest, kLoop);
  stage.switch_to(kGuest, kLoop, kRunnable);
  stage.switch_to(kGuest, kInnocent, kSleeps);
  stage.pass(length / 2);
  wake_by_timer(kRouter);
  stage.wake(kGuest, kLoop);
  stage.switch_to(kGuest, kLoop, kSleeps);
  stage.wake(kGuest, kServer);
  stage.switch_to(kGuest, kServer, kSleeps);
}

void Story::wait_for_device(Stage::Type first, Nanos length) {
  const uint64_t flow = next_id_++;
  stage.record_of_server(Stage::kEnqueue, {flow});
  const Nanos queued = stage.now() - kLongestSkew;
  stage.switch_to(kGuest, kInnocent, kSleeps);
  stage.record_on_device(first, {length, queued, first == Stage::kKernel ? flow : 0});
  stage.pass(length);
  if (first != Stage::kKernel) stage.record_on_device(Stage::kKernel, {1us + 0ns, queued, flow});
  interrupt(kGuest, "gpu", [&] { stage.wake(kGuest, kServer, 0, WakeContext::kInterrupt); });
  stage.switch_to(kGuest, kServer, kRunnable);
}

void Story::slow_kernel(Nanos length) { wait_for_device(Stage::kKernel, length); }

void Story::kernel_ahead(Nanos length) { wait_for_device(Stage::kOtherKernel, length); }

// The other vCPU has a lock, and is preempted.
void Story::spins(Nanos length) {
  constexpr int kLoops = 20;
  stage.switch_to(kSecondVcpuCore, kBurner, kRunnable);
  for (int i = 0; i < kLoops; ++i) {
    stage.pass(length / kLoops);
    stage.record(kVcpuCore, Stage::kExit, {uint32_t{Stage::kPauseLoop}});
    stage.record(kVcpuCore, Stage::kEntry);
  }
  stage.switch_to(kSecondVcpuCore, kDbSecondVcpu, kRunnable);
}

}  // namespace hvtrace::test
