// Gathers one machine's sources: its kernel, and all that register through the SDK. The same code runs in the
// host's merger and in a guest's agent, on that program's event loop.
#pragma once

#include <memory>

#include "sources/facts/fact_source.hpp"

namespace hvtrace {

class ProgramSource;

SystemInfo this_system();

class Collector {
 public:
  Collector(EventLoop& loop, Reporter report, const std::string& socket_path = {});
  ~Collector();

  const std::string& socket_path() const { return socket_path_; }
  bool recording() const { return request_.has_value(); }
  // For the host to tell it about VMs.
  FactSource& facts() { return *facts_; }

  // Each is answered by a report: Started, Flushed, Stopped, Listed. Sources get a short time to confirm.
  // Starting again changes what is recorded, with no gap in what stays; if that fails, nothing changes. With
  // a request that wants nothing, programs stay connected and no timer runs.
  void start(const wire::Start& request);
  void flush(uint64_t round);
  void stop();
  void list();
  // Ends the recording at once, when nobody is left to hear of it.
  void abort();

  // Right after the first start(): adds what the kernel has recorded since boot, if it was told to.
  void take_early_events();
  // The threads whose KVM events belong to the default set. Nothing for all.
  void limit_kvm_events(const std::optional<std::vector<Tid>>& threads);
  // hvtrace's other processes, whose system calls are left out like this one's. It replaces the last list.
  void set_own_processes(std::vector<Pid> processes);
  // Programs are turned away while this many are recorded, for a host that can take no more.
  void limit_programs(size_t most);
  // Takes what the kernel has now, between flushes.
  void drain_kernel();

  // While held it takes no records, so that they pile up, and are counted, at their sources.
  void hold(bool held) { context_.held = held; }
  // Whether it may report wire::Layout and wire::Pages in place of the kernel's Records.
  void pass_pages(bool allowed) { context_.pass_pages = allowed; }

 private:
  // Runs `then` once no source owes answers to `call`, or the timer has ended. A start and a stop also wait
  // until no source is busy.
  struct Wait {
    Source::Call call{};
    std::function<void()> then;
    EventLoop::Handle timer;
    bool expired = false;
  };

  void await(Wait& wait, Source::Call call, Nanos patience, std::function<void()> then);
  void settle(Wait& wait);
  void end_now(Wait& wait);
  void settle_all();
  void poll();

  SourceContext context_;
  // Only the first may fail in configure(), so that a start which fails changes nothing.
  std::vector<std::unique_ptr<Source>> sources_;
  FactSource* facts_ = nullptr;        // One of them,
  ProgramSource* programs_ = nullptr;  // and another.
  std::string socket_path_;
  std::optional<wire::Start> request_;  // With no serial number.
  Wait flush_wait_;
  Wait control_wait_;
  Wait list_wait_;
  EventLoop::Handle polling_;
};

}  // namespace hvtrace
