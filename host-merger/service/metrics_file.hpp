// `serve --metrics`: a session of the service's own, whose stream ends in a file for node_exporter.
#pragma once

#include <atomic>

#include "base/worker.hpp"
#include "metrics/vm_metrics.hpp"
#include "recorder/recorder.hpp"
#include "service/control.hpp"

namespace hvtrace::service {

struct MetricsConfig {
  std::string path;  // Empty for none.
  Nanos period = 10s;
};

// Counting and writing are on a thread of their own. The file is replaced as a whole, and is removed at the
// end, so that nobody takes its last values for present ones.
class MetricsFile {
 public:
  // Throws Error if the file cannot be written. `status` gives the service's, as root sees it.
  MetricsFile(EventLoop& loop, Recorder& recorder, MetricsConfig config, std::function<Status()> status);
  ~MetricsFile();

  // Throws Error.
  Task<> start();

 private:
  class Output;

  Task<> keep_recording();
  void update();
  void write(const Status& status);

  EventLoop& loop_;
  Recorder& recorder_;
  MetricsConfig config_;
  std::function<Status()> status_;
  std::atomic<size_t> backlog_ = 0;
  std::atomic<bool> writing_ = false;

  // Only the worker's jobs touch these.
  std::optional<metrics::VmMetrics> vms_;
  std::string last_failure_;

  Worker worker_;
  std::shared_ptr<Session> session_;
  EventLoop::Handle timer_;
  Task<> recording_;
};

}  // namespace hvtrace::service
