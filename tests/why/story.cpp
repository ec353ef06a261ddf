#include "why/story.hpp"

namespace hvtrace::test {

Story::Story(const std::string& path, const StageOptions& options, uint64_t seed)
    : stage(path, options), random_(seed) {
  stage.fact(Fact::kHypervisor, {"db", int32_t{kDbMain}, "/vms/db", "libvirt"});
  stage.fact(Fact::kDisk, {"db", "vda", "/images/db", 0, 5, 0, 0, 0, 0, 0});
  stage.switch_to(kSharedCore, kBystander, kRunnable);
  for (const Stage::Thread thread : {kDbMain, kDbWorker, kWebMain, kFio, kTracer}) {
    stage.wake(kSharedCore, thread, kSharedCore.number);
    visit(thread, [] {});
  }
  for (const auto& [core, vcpu] :
       {std::pair(kVcpuCore, kDbVcpu), {kWebCore, kWebVcpu}, {kSecondVcpuCore, kDbSecondVcpu}}) {
    stage.switch_to(core, vcpu, kRunnable);
    stage.record(core, Stage::kEntry);
  }
  stage.pass(options.bound);
  interrupt(kWebGuest, "rtc", [] {});
  stage.switch_to(kWebGuest, kBackend, kRunnable);
  stage.switch_to(kWebGuest, kEncoder, kSleeps);
  for (const Stage::Thread thread : {kHolder, kProxy, kRouter, kLoop, kKworker, kServer})
    stage.switch_to(kGuest, thread, kSleeps);
  interrupt(kGuest, "rtc", [&] { stage.wake(kGuest, kInnocent, 0, WakeContext::kInterrupt); });
  stage.pass(options.bound + 1ms);
}

void Story::begin_query(std::string_view sql) { stage.record_of_server(Stage::kBegin, {sql}); }

void Story::end_query() {
  stage.record_of_server(Stage::kEnd, {});
  stage.pass(50us);
  stage.flush();
}

void Story::add_typical_queries(int count) {
  for (int i = 0; i < count; ++i) {
    begin_query("SELECT");
    runs(900us + Nanos{random_() % 200'000});
    end_query();
  }
}

void Story::add_query(std::string_view episode_name, Nanos length, std::string_view sql) {
  begin_query(sql);
  runs(500us);
  play(episode(episode_name), length);
  runs(500us);
  end_query();
}

void Story::finish() {
  stage.pass(5ms);
  for (const Stage::Cpu cpu : {kGuest, kWebGuest, kVcpuCore, kSharedCore}) interrupt(cpu, "rtc", [] {});
  stage.finish();
}

void Story::preempt(Stage::Thread by, const std::function<void()>& meanwhile) {
  stage.record(kVcpuCore, Stage::kExit, {uint32_t{Stage::kInterrupt}});
  stage.switch_to(kVcpuCore, by, kRunnable);
  meanwhile();
  stage.switch_to(kVcpuCore, kDbVcpu, kRunnable);
  stage.record(kVcpuCore, Stage::kEntry);
}

void Story::halt_for(Nanos length, Stage::State state) {
  stage.switch_to(kGuest, kIdle, state);
  stage.record(kVcpuCore, Stage::kExit, {uint32_t{Stage::kHalt}});
  const Nanos polling = length * static_cast<int64_t>(random_() % 100) / 100;
  stage.pass(polling);
  stage.switch_to(kVcpuCore, kIdle, kSleeps);
  stage.pass(length - polling);
}

void Story::resume(WakeContext context) {
  stage.wake(kSharedCore, kDbVcpu, kVcpuCore.number, context);
  stage.switch_to(kVcpuCore, kDbVcpu, kRunnable);
  stage.record(kVcpuCore, Stage::kEntry);
}

void Story::wake_by_timer(Stage::Thread thread) {
  stage.wake(kGuest, thread, 0, WakeContext::kInterrupt);
  stage.switch_to(kGuest, thread, kRunnable);
}

void Story::visit(Stage::Thread thread, const std::function<void()>& work, Stage::State state) {
  stage.switch_to(kSharedCore, thread, kRunnable);
  work();
  stage.switch_to(kSharedCore, kBystander, state);
}

void Story::interrupt(Stage::Cpu cpu, const char* name, const std::function<void()>& handler) {
  stage.record(cpu, Stage::kIrqEntry, {name});
  handler();
  stage.record(cpu, Stage::kIrqExit);
}

void Story::receive(Stage::Cpu cpu, Stage::Thread thread) {
  interrupt(cpu, "virtio2-input.0", [] {});
  stage.record(cpu, Stage::kSoftirqEntry, {kReceiveSoftirq});
  stage.wake(cpu, thread, 0, WakeContext::kSoftirq);
  stage.record(cpu, Stage::kSoftirqExit);
  stage.switch_to(cpu, thread, kRunnable);
}

}  // namespace hvtrace::test
