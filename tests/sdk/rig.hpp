// A real collector and merge engine on the test's own thread, which runs them only while it waits.
#pragma once

#include "collector/collector.hpp"
#include "engine/engine.hpp"
#include "support/programs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {

class Rig {
 public:
  explicit Rig(const std::string& socket_path);

  const std::string& socket_path() const { return collector_.socket_path(); }

  // Begins a trace, or changes its patterns. It does not wait for the sources.
  void start(const Words& patterns = {"default"}, uint64_t buffer_bytes = uint64_t{4} << 20);
  // False after a minute.
  bool run_until(const std::function<bool()>& done);
  // Until one more record of this name is in the trace.
  bool await(const std::string& name);
  bool run_rounds(uint64_t count);
  Trace stop();

  const Trace& trace() const { return *trace_; }
  Collector& collector() { return collector_; }
  EventLoop& loop() { return loop_; }

  // Sees each report first, and may empty it.
  std::function<void(wire::Report&)> on_report;
  std::vector<std::string> expulsions;

 private:
  void handle(wire::Report report);
  void round();

  EventLoop loop_;
  std::unique_ptr<Trace> trace_;
  std::unique_ptr<MergeEngine> engine_;
  SourceId self_{};
  std::map<LocalSourceId, SourceId> sources_;
  std::map<std::pair<LocalSourceId, LocalLaneId>, LaneId> lanes_;
  uint64_t rounds_ = 0;
  bool stopped_ = false;
  Collector collector_;
  EventLoop::Handle ticking_;
};

// sdk-app, with a pipe to its standard input.
class App {
 public:
  App(const Words& scene, const Words& environment, const Words& prefix = {});

  Child& process() { return *child_; }
  // With its errors.
  std::string output() const { return read_file(folder_ / "output").value_or(""); }
  void poke() const { write_all(input_.get(), "."); }
  // Closes its input, and returns its exit status, or -1.
  int finish(Rig& rig);

 private:
  TempFolder folder_;
  Fd input_;
  std::optional<Child> child_;
};

// In /proc/PID/status, such as "VmRSS".
int64_t status_field(Pid pid, const std::string& name);

}  // namespace hvtrace::test
