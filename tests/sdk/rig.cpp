#include "sdk/rig.hpp"

#include <fcntl.h>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/overloaded.hpp"

namespace hvtrace::test {

Rig::Rig(const std::string& socket_path)
    : collector_(
          loop_, [this](wire::Report report) { handle(std::move(report)); }, socket_path),
      ticking_(loop_.every(5ms, [this] { round(); })) {}

void Rig::start(const Words& patterns, uint64_t buffer_bytes) {
  if (!engine_) {
    trace_ = std::make_unique<Trace>();
    // No source is passed over because the machine is busy.
    engine_ =
        std::make_unique<MergeEngine>(MergeOptions{.max_delay = 1h}, *trace_, HostTime{continuous_now()});
    self_ = engine_->add_source({{}, engine_->add_machine("host"), "collector", SourceRole::kCollector},
                                kHostClock, continuous_now());
  }
  collector_.start({.patterns = patterns, .kernel = false, .buffer_bytes = buffer_bytes});
}

void Rig::round() {
  if (!collector_.recording()) return;
  collector_.flush(++rounds_);
  engine_->advance({continuous_now()});
}

void Rig::handle(wire::Report report) {
  if (on_report) on_report(report);
  const Nanos now = continuous_now();
  const Overloaded handlers{
      [&](wire::SourceAdded& added) {
        sources_[added.source] =
            engine_->add_source({{}, kHostMachine, added.name, added.role, added.pid}, kHostClock, now);
      },
      [&](wire::SchemaAdded& added) {
        engine_->add_schema(sources_.at(added.source), added.id, added.schema);
      },
      [&](wire::LaneAdded& added) {
        lanes_[{added.source, added.id}] = engine_->add_lane(sources_.at(added.source), added.spec);
      },
      [&](wire::ThreadNames& names) { engine_->name_thread(kHostMachine, names.threads.at(0)); },
      [&](wire::Records& records) {
        engine_->submit(lanes_.at({records.source, records.lane}), std::move(records.chunk), now,
                        records.error);
      },
      [&](wire::Dropped& dropped) {
        if (dropped.count > 0)
          engine_->count_lost(sources_.at(dropped.source), dropped.count, "no lane", now);
        engine_->count_discarded(sources_.at(dropped.source), dropped.discarded);
      },
      [&](wire::SourceWatermark& mark) {
        engine_->set_watermark(sources_.at(mark.source), {kHostClock, mark.ticks});
      },
      [&](wire::SourceEnded& ended) {
        if (ended.ending == Ending::kExpelled) expulsions.push_back(ended.reason);
        engine_->end_source(sources_.extract(ended.source).mapped(), ended.ending, now);
      },
      [&](wire::Flushed& flushed) {
        engine_->set_watermark(self_, {kHostClock, as_ticks(flushed.watermark)});
      },
      [&](wire::Stopped) { stopped_ = true; },
      [](auto&) {},
  };
  std::visit(handlers, report);
}

bool Rig::run_until(const std::function<bool()>& done) { return loop_.run_until(done, 60s); }

bool Rig::await(const std::string& name) {
  size_t seen = trace_->records.size();
  bool found = false;
  return run_until([&] {
    while (!found && seen < trace_->records.size()) found = trace_->records[seen++].name == name;
    return found;
  });
}

bool Rig::run_rounds(uint64_t count) {
  return run_until([this, end = rounds_ + count] { return rounds_ >= end; });
}

Trace Rig::stop() {
  stopped_ = false;
  collector_.stop();
  if (!run_until([this] { return stopped_; })) throw Error("the collector did not stop");
  std::exchange(engine_, nullptr)->finish({continuous_now()});
  std::ranges::stable_sort(trace_->records, {}, &Record::time);
  if (const std::string wrong = trace_->inconsistencies(); !wrong.empty()) throw Error(wrong);
  return std::move(*trace_);
}

App::App(const Words& scene, const Words& environment, const Words& prefix) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("pipe");
  const Fd reading{ends[0]};
  input_.reset(ends[1]);
  const Fd output{::open((folder_ / "output").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
  child_.emplace(ChildOptions{prefix + Words{built("tests/sdk-app")} + scene, environment, reading.get(),
                              output.get(), output.get()});
}

int App::finish(Rig& rig) {
  input_.reset();
  rig.run_until([this] { return child_->wait(0ns).has_value(); });
  return child_->wait(0ns).value_or(-1);
}

int64_t status_field(Pid pid, const std::string& name) {
  const std::string status = read_file("/proc/" + std::to_string(raw(pid)) + "/status").value();
  return std::stoll(status.substr(status.find("\n" + name + ":") + name.size() + 2));
}

}  // namespace hvtrace::test
