// Runs a recording's Storage on a thread of its own, so that no file holds up the event loop.
#pragma once

#include <atomic>
#include <mutex>

#include "base/worker.hpp"
#include "recorder/session_link.hpp"
#include "storage/storage.hpp"

namespace hvtrace {

// Only the loop's thread calls it. Each call takes effect after all earlier ones.
class StorageThread final : public SessionOutput {
 public:
  // `also`, if there is one, gets what the outputs get, on the storage's thread. Throws as Storage does.
  StorageThread(EventLoop& loop, const std::vector<std::string>& paths, const StorageConfig& config,
                const std::vector<std::string>& slices, Sink* also);

  void write(const SharedBatch& batch) override;
  void flush() override;
  void finish() override;
  size_t backlog() const override { return backlog_; }

  // The latest horizon that it has been given.
  Nanos horizon() const { return horizon_; }
  // The definitions and ledgers of what it has stored so far.
  Catalog catalog() const;
  // Whether a trigger, a size limit or a failed output asks for the recording to end.
  bool wants_end() const { return wants_end_; }
  // Triggers act only while this is on. Turning it on forgets wants_end().
  void watch_triggers(bool watch);

  // Waits until it has stored all that it was given. Throws what a sink has thrown.
  Task<> catch_up();
  // These five are as in Storage.
  void set_recorded(query::SliceSink::Recorded recorded);
  void request_snapshot(const std::string& cause);
  Task<Storage::Player> contents();
  Task<> clear();
  Task<> close();

 private:
  // Keeps the latest catalog of a stream, for another thread to read.
  class Tap final : public Sink {
   public:
    explicit Tap(Sink* next) {
      if (next != nullptr) next_.add(*next);
    }
    Catalog catalog() const;
    void write(const SharedBatch& batch) override;
    void flush() override { next_.flush(); }
    void finish() override { next_.finish(); }

   private:
    Fanout next_;
    mutable std::mutex mutex_;
    Catalog catalog_;  // Guarded by the mutex.
  };

  void post(std::function<void()> job);
  void poll();

  EventLoop& loop_;
  Nanos horizon_ = -kNever;
  std::atomic<size_t> backlog_ = 0;
  std::atomic<bool> wants_end_ = false;
  Tap tap_;

  // Only the worker's jobs touch these.
  Storage storage_;
  Nanos stored_horizon_ = -kNever;
  bool watching_ = true;
  std::exception_ptr failure_;

  Worker worker_;
  EventLoop::Handle polling_;
};

}  // namespace hvtrace
