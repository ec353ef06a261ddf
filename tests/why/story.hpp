// Traces whose truth is known: a server in db runs queries, and each is made of episodes with one cause each.
#pragma once

#include <random>

#include "why/explanation.hpp"
#include "why/stage.hpp"

namespace hvtrace::test {

class Story {
 public:
  // Before and after each, the server runs and its vCPU is in the guest.
  struct Episode {
    const char* name;
    void (Story::*play)(Nanos length);
    why::Kind kind;
    const char* culprit;
  };
  static constexpr Nanos kLongestSkew = 200us;
  static std::span<const Episode> episodes();
  static const Episode& episode(std::string_view name);

  Story(const std::string& path, const StageOptions& options, uint64_t seed = 1);

  void begin_query(std::string_view sql);
  void end_query();
  void play(const Episode& episode, Nanos length) { (this->*episode.play)(length); }
  // Queries of about 1 ms that only run, and one with an episode too.
  void add_typical_queries(int count);
  void add_query(std::string_view episode_name, Nanos length, std::string_view sql = "UPDATE");
  void finish();

  Stage stage;

 private:
  using enum Stage::Thread;
  using enum Stage::State;

  static constexpr Stage::Cpu kGuest{Stage::kDb, 0};
  static constexpr Stage::Cpu kWebGuest{Stage::kWeb, 0};
  // Of the host: one for each vCPU, and one that the bystander has whenever no other thread wants it.
  static constexpr Stage::Cpu kVcpuCore{Stage::kHost, 0};
  static constexpr Stage::Cpu kSharedCore{Stage::kHost, 1};
  static constexpr Stage::Cpu kWebCore{Stage::kHost, 2};
  static constexpr Stage::Cpu kSecondVcpuCore{Stage::kHost, 3};
  static constexpr uint64_t kReceiveSoftirq = 3;

  void runs(Nanos length);
  void guest_hog(Nanos length);
  void host_hog(Nanos length);
  void vm_hog(Nanos length);
  void quota(Nanos length);
  void slow_exit(Nanos length);
  void paged_out(Nanos length);
  void pages_are_mapped_again(Nanos length);
  void page_comes_later(Nanos length);
  void sleeps(Nanos length);
  void sleeps_while_preempted(Nanos length);
  void late_timer(Nanos length);
  void timer_behind_preemption(Nanos length);
  void lock(Nanos length);
  void lock_with_timeout(Nanos length);
  void timeout_behind_writes(Nanos length);
  void timeout_behind_work(Nanos length);
  void sleeps_beside_busy_worker(Nanos length);
  void disk_limit(Nanos length);
  void busy_disk(Nanos length);
  void writeback(Nanos length);
  void slow_flush(Nanos length);
  void starved_worker(Nanos length);
  void reclaim(Nanos length);
  void pause(Nanos length);
  void remote_server(Nanos length);
  void reply_to_awake_hypervisor(Nanos length);
  void brief_reply(Nanos length);
  void network(Nanos length);
  void host_server(Nanos length);
  void reply_to_awake_reader(Nanos length);
  void reply_in_two_parts(Nanos length);
  void reply_after_stray_packet(Nanos length);
  void unseen_reply(Nanos length);
  void loopback(Nanos length);
  void event_loop(Nanos length);
  void slow_kernel(Nanos length);
  void kernel_ahead(Nanos length);
  void spins(Nanos length);

  void preempt(Stage::Thread by, const std::function<void()>& meanwhile);
  // The guest's CPU goes idle, and its vCPU polls for a part of `length` and sleeps for the rest.
  void halt_for(Nanos length, Stage::State state = Stage::kSleeps);
  void resume(WakeContext context);
  void wake_by_timer(Stage::Thread thread);
  // A host thread is woken on the CPU that the bystander has, runs, and sleeps again.
  void visit(Stage::Thread thread, const std::function<void()>& work, Stage::State state = Stage::kSleeps);
  void interrupt(Stage::Cpu cpu, const char* name, const std::function<void()>& handler);
  void receive(Stage::Cpu cpu, Stage::Thread thread);
  void ask_backend(const std::function<void()>& works_and_replies);
  void ask_host_server();
  void ping_port();
  void interrupt_port();
  void reply_after_ping(Nanos length);
  void request_disk(const std::function<void()>& in_host);
  void queue_behind(Stage::Thread submitter, Nanos length, const std::function<void()>& first_step);
  void wait_for_device(Stage::Type first, Nanos length);

  std::mt19937_64 random_;
  Nanos throttled_{};
  uint64_t throttled_periods_ = 0;
  uint64_t next_id_ = 1;
};

}  // namespace hvtrace::test
