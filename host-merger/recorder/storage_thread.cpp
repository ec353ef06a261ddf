#include "recorder/storage_thread.hpp"

namespace hvtrace {
namespace {

// A stopped session sends no batches, and its ring can still be asked for snapshots.
constexpr Nanos kStoppedPollPeriod = 1s;

}  // namespace

Catalog StorageThread::Tap::catalog() const {
  const std::lock_guard lock(mutex_);
  return catalog_;
}

void StorageThread::Tap::write(const SharedBatch& batch) {
  next_.write(batch);
  if (batch->definitions.empty()) return;
  const std::lock_guard lock(mutex_);
  catalog_ = batch->catalog;
}

StorageThread::StorageThread(EventLoop& loop, const std::vector<std::string>& paths,
                             const StorageConfig& config, const std::vector<std::string>& slices, Sink* also)
    : loop_(loop), tap_(also), storage_(paths, config, slices, tap_), worker_(loop) {}

Catalog StorageThread::catalog() const { return tap_.catalog(); }

// After a job has thrown, the sinks are in no state for further ones.
void StorageThread::post(std::function<void()> job) {
  worker_.post([this, job = std::move(job)] {
    const bool wanted_end = wants_end_;
    try {
      if (!failure_) job();
    } catch (...) {
      failure_ = std::current_exception();
      wants_end_ = true;
    }
    if (wants_end_ && !wanted_end) loop_.post([] {});
  });
}

void StorageThread::poll() {
  if (storage_.poll(stored_horizon_)) wants_end_ = true;
}

void StorageThread::write(const SharedBatch& batch) {
  horizon_ = std::max(horizon_, batch->horizon);
  const size_t bytes = batch->bytes();
  backlog_ += bytes;
  post([this, batch, bytes] {
    storage_.sink().write(batch);
    backlog_ -= bytes;
    if (batch->horizon <= stored_horizon_) return;
    stored_horizon_ = batch->horizon;
    if (watching_) poll();
  });
}

void StorageThread::flush() {
  post([this] { storage_.sink().flush(); });
}

void StorageThread::finish() {
  post([this] { storage_.sink().finish(); });
}

void StorageThread::watch_triggers(bool watch) {
  polling_.reset();
  if (watch) wants_end_ = false;
  post([this, watch] { watching_ = watch; });
}

Task<> StorageThread::catch_up() {
  return worker_.run([this] {
    if (failure_) std::rethrow_exception(failure_);
  });
}

void StorageThread::set_recorded(query::SliceSink::Recorded recorded) {
  post([this, recorded = std::move(recorded)] { storage_.set_recorded(recorded); });
}

void StorageThread::request_snapshot(const std::string& cause) {
  post([this, cause] {
    storage_.request_snapshot(cause);
    poll();
  });
}

Task<Storage::Player> StorageThread::contents() {
  return worker_.run([this] { return storage_.contents(); });
}

Task<> StorageThread::clear() {
  return worker_.run([this] { storage_.clear(); });
}

Task<> StorageThread::close() {
  polling_ = loop_.every(kStoppedPollPeriod, [this] { post([this] { poll(); }); });
  return worker_.run([this] { storage_.close(); });
}

}  // namespace hvtrace
