// A registered source, and its service thread.
#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "sdk/discovery.hpp"
#include "sdk/registry.hpp"
#include "sdk/source_clock.hpp"
#include "sdk/watched_fd.hpp"

struct hvt_source {
 public:
  hvt_source(const hvt_source_desc& desc, const hvtrace::ClockSpec& spec, hvtrace::SourceRole role);
  hvt_source(const hvt_source&) = delete;
  hvt_source& operator=(const hvt_source&) = delete;
  ~hvt_source();

  // Starts the service thread, and waits a while for a collector that is there to say what it wants.
  void start();
  // Ends the service thread. False if the source must not be deleted: that thread is the caller, or is gone
  // with a fork.
  bool close();
  // They hold all sources still across a fork.
  static void lock_all();
  static void unlock_all();
  // Between those two in the child, which has neither the threads nor a claim to the parent's connections.
  // `writing`: the fork was made by a signal handler that interrupted a write.
  static void abandon_all(bool writing);

  // Whether the collector can tell who a thread is only while that lives.
  bool in_other_pid_space() const { return other_pid_space_; }
  // These two are safe in a signal handler. The first asks such a collector to look now; the second has the
  // service thread run on_wake.
  void announce_thread();
  bool wake() const;
  // False once it is closed, or the program has closed its descriptors. Safe in a signal handler.
  bool serving() const { return !stopping_ && wake_.intact(); }

  bool recording() const { return recording_.load(std::memory_order_acquire); }
  bool abandoned() const { return abandoned_; }
  // Service thread only.
  void hold_watermark(hvtrace::Ticks ticks, bool own_clock) { flushed_ = {true, ticks, own_clock}; }

  hvtrace::sdk::Registry registry{this, wake_collector};
  hvtrace::sdk::SourceClock clock;
  // For the process source, whose sites keep their own copy of the filter's verdict. Set before start().
  std::function<void()> on_start;
  std::function<void()> on_filter;
  std::function<void()> on_wake;
  std::function<std::vector<std::string>()> more_event_names;

 private:
  using Callback = void (*)(hvt_source*, void*);

  static void wake_collector(hvt_source* source);
  void serve();
  void converse();
  void rest(hvtrace::Nanos period);
  void tell_if_missed();
  void do_errands();
  void configure(const hvtrace::local::Configure& wanted);
  void begin_recording(const hvtrace::local::Configure& wanted);
  void end_recording();
  void set_filter(const hvtrace::local::Configure& wanted);
  void flush();
  void sample_clock();
  void send_samples();
  void describe();
  void call(Callback callback);
  bool send(const hvtrace::local::FromSource& message, int passed = -1);
  void settle();

  hvt_source_desc desc_;
  hvtrace::local::Register registration_;
  hvtrace::sdk::Discovery discovery_;
  hvtrace::sdk::WatchedFd socket_;
  hvtrace::sdk::WatchedFd wake_;
  hvtrace::local::Flushed flushed_;
  std::atomic<bool> recording_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> other_pid_space_ = false;
  std::atomic<bool> thread_to_announce_ = false;
  std::atomic<bool> collector_to_wake_ = false;
  std::atomic<bool> missed_ = false;  // start() has given up waiting, and no collector has been told.
  bool unregistered_by_callback_ = false;
  bool abandoned_ = false;

  std::mutex settled_mutex_;
  std::condition_variable settled_changed_;
  bool settled_ = false;  // The first attempt to reach a collector is over.
  std::once_flag joined_;
  std::atomic<bool> joining_ = false;  // Someone has joined or detached the thread, or is about to.
  std::thread thread_;
};
