// Runs a sink on a thread of its own, for a producer that may wait, such as a merge of files.
#pragma once

#include <future>
#include <utility>

#include "record/sink.hpp"

namespace hvtrace {

// Batches go over a few megabytes at a time, so at most two such loads are held. What the next sink throws
// comes out of a later call.
class ThreadedSink final : public Sink {
 public:
  explicit ThreadedSink(Sink& next) : next_(next) {}

  void write(const SharedBatch& batch) override {
    waiting_.push_back(batch);
    waiting_bytes_ += batch->bytes();
    if (waiting_bytes_ >= kLoadBytes) hand_over();
  }
  void flush() override {
    catch_up();
    next_.flush();
  }
  void finish() override {
    catch_up();
    next_.finish();
  }

 private:
  static constexpr size_t kLoadBytes = size_t{4} << 20;

  void hand_over() {
    if (writing_.valid()) writing_.get();
    waiting_bytes_ = 0;
    writing_ = std::async(std::launch::async | std::launch::deferred,
                          [this, load = std::exchange(waiting_, {})]() mutable {
                            for (SharedBatch& batch : load) next_.write(std::exchange(batch, nullptr));
                          });
  }
  void catch_up() {
    hand_over();
    writing_.get();
  }

  Sink& next_;
  std::vector<SharedBatch> waiting_;
  size_t waiting_bytes_ = 0;
  std::future<void> writing_;
};

}  // namespace hvtrace
