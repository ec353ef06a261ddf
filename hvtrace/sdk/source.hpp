// A registered source, and its service thread.
#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "sdk/discovery.hpp"
#include "sdk/registry.hpp"
#include "sdk/source_clock.hpp"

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
  // Called in a forked child, which has neither the thread nor a claim to the parent's connection.
  static void abandon_all();
  // Holds the list of sources still across a fork.
  static std::mutex& list_mutex();

  bool recording() const { return recording_.load(std::memory_order_acquire); }
  bool abandoned() const { return abandoned_; }
  // Service thread only.
  void hold_watermark(hvtrace::Ticks ticks, bool own_clock) { flushed_ = {true, ticks, own_clock}; }

  hvtrace::sdk::Registry registry{this};
  hvtrace::sdk::SourceClock clock;
  // For the process source, whose sites keep their own copy of the filter's verdict. Set before start().
  std::function<void()> on_filter;
  std::function<std::vector<std::string>()> more_event_names;

 private:
  using Callback = void (*)(hvt_source*, void*);

  void serve();
  void converse();
  void configure(const hvtrace::local::Configure& wanted);
  bool begin_recording(const hvtrace::local::Configure& wanted);
  void end_recording();
  void set_filter(const std::vector<std::string>& patterns);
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
  hvtrace::Fd socket_;
  hvtrace::Fd wake_;
  hvtrace::local::Flushed flushed_;
  std::atomic<bool> recording_ = false;
  std::atomic<bool> stopping_ = false;
  bool unregistered_by_callback_ = false;
  bool abandoned_ = false;

  std::mutex settled_mutex_;
  std::condition_variable settled_changed_;
  bool settled_ = false;  // The first attempt to reach a collector is over.
  std::once_flag joined_;
  std::atomic<bool> joining_ = false;  // Someone has joined or detached the thread, or is about to.
  std::thread thread_;
};
