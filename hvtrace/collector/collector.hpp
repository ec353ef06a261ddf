// Gathers one machine's sources: its kernel, and all that register through the SDK. The same code runs in the
// host's merger and in a guest's agent, on that program's event loop.
#pragma once

#include <list>
#include <memory>

#include "sources/programs/local_source.hpp"
#include "sources/programs/source_socket.hpp"

namespace hvtrace {

class KernelSource;

SystemInfo this_system();

class Collector {
 public:
  Collector(EventLoop& loop, Reporter report, const std::string& socket_path = {});
  ~Collector();

  const std::string& socket_path() const { return socket_.path(); }
  bool recording() const { return request_.has_value(); }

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
  // Takes what the kernel has now, between flushes.
  void drain_kernel();

  // While held it takes no records, so that they pile up, and are counted, at their sources.
  void hold(bool held) { held_ = held; }

 private:
  // Runs `then` once `waiting` holds for no source, or after `patience`.
  struct Wait {
    std::function<bool(const LocalSource&)> waiting;
    std::function<void()> then;
    EventLoop::Handle timer;
  };

  void accept();
  std::string reason_to_refuse(Uid user) const;
  void refuse(const std::string& reason);
  bool wants(Pid pid, Uid user) const;
  local::Configure configuration_for(Pid pid, Uid user) const;
  void configure(std::optional<wire::Start> request);
  void await(Wait& wait, Nanos patience, std::function<bool(const LocalSource&)> waiting,
             std::function<void()> then);
  void settle(Wait& wait, bool expired);
  void on_change();
  void poll();
  void listen();

  LocalSource::Context context_;
  SourceSocket socket_;
  std::optional<wire::Start> request_;  // With no serial number.
  bool wants_programs_ = false;
  std::vector<std::string> warnings_;  // About the request.
  Nanos next_refusal_warning_{};
  std::list<LocalSource> sources_;
  std::unique_ptr<KernelSource> kernel_;
  std::optional<std::vector<Tid>> kvm_threads_;
  bool held_ = false;
  Wait flush_wait_;
  Wait control_wait_;
  Wait list_wait_;
  EventLoop::Handle accepting_;
  EventLoop::Handle polling_;
};

}  // namespace hvtrace
