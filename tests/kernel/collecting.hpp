// A fixture that holds a collector and what it has reported.
#pragma once

#include <gmock/gmock.h>

#include <thread>

#include "collector/collector.hpp"
#include "sources/kernel/page_decoder.hpp"
#include "support/needs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

inline constexpr const char* kSeek = "syscalls:sys_enter_lseek";

// Tests run side by side and see each other's calls, so each has a descriptor of its own, which is not open.
inline const int kSeekFd = -::getpid();
inline void seek(int64_t number) { ::lseek(kSeekFd, number, SEEK_SET); }
inline Tid this_tid() { return Tid{::gettid()}; }
inline wire::MachineProcess this_process() { return {.pid = Pid{::getpid()}}; }

// Takes a collector's reports as they are, with no merging.
class Collecting : public testing::Test {
 protected:
  // Returns the error. Most tests record their own system calls.
  std::string start(wire::Start request, bool trace_self = true) {
    request.trace_self = trace_self;
    request.serial = ++serial;
    collector.start(request);
    EXPECT_TRUE(loop.run_until([&] { return started.serial == serial; }, 60s));
    return started.error;
  }
  void stop() {
    collector.stop();
    EXPECT_TRUE(loop.run_until([&] { return std::exchange(stopped, false); }, 60s));
  }
  bool run_until(const std::function<bool()>& done) {
    return eventually([&] {
      collector.flush(0);
      return loop.run_until(done, 10ms);
    });
  }

  // Sorted, since a thread moves between CPUs.
  std::vector<int64_t> numbers(const std::string& name, const std::string& field, Tid tid = this_tid()) {
    collector.drain_kernel();
    std::vector<int64_t> found;
    for (const Record& record : trace.records) {
      if (record.tid == tid && record.name == name) found.push_back(record.numbers.at(field));
    }
    std::sort(found.begin(), found.end());
    return found;
  }
  static Words instances() {
    Words paths;
    for (const std::string& name : list_folder("/sys/kernel/tracing/instances")) {
      if (name.starts_with("hvtrace-" + std::to_string(::getpid()) + "-"))
        paths.push_back("/sys/kernel/tracing/instances/" + name);
    }
    return paths;
  }
  static bool has_probes() {
    return read_file("/sys/kernel/tracing/uprobe_events")
               ->find(":hvtrace_" + std::to_string(::getpid()) + "_") != std::string::npos;
  }

  void take(const wire::Records& records) {
    lost += records.chunk.lost;
    const ChunkWords& words = records.chunk.words;
    uint64_t count = 0;
    for (size_t at = 0; at < words.size(); at += RecordHeader::unpack(words[at + 1]).words, ++count) {
      const RecordHeader header = RecordHeader::unpack(words[at + 1]);
      const Event event{as_nanos(Ticks{words[at]}),
                        0ns,
                        words.data() + at + kHeaderWords,
                        lanes.at({records.source, records.lane}),
                        schemas.at({records.source, header.schema}),
                        header.tid};
      if (on_event) on_event(event);
      trace.write({&event, 1});
    }
    EXPECT_EQ(count, records.chunk.count);
  }

  void take(wire::Report report) {
    ++reports;
    page_reports += std::holds_alternative<wire::Pages>(report) ? 1U : 0U;
    decoder.translate(report);
    if (const auto* names = std::get_if<wire::ThreadNames>(&report)) {
      for (const ThreadName& thread : names->threads) thread_names[thread.tid] = thread.name;
    }
    const Catalog& catalog = trace.catalog;
    if (const auto* source = std::get_if<wire::SourceAdded>(&report)) {
      const SourceId id = live[source->source] = SourceId{static_cast<uint32_t>(catalog.sources().size())};
      trace.define(SourceInfo{id, {}, source->name, source->role, source->pid});
    } else if (const auto* lane = std::get_if<wire::LaneAdded>(&report)) {
      const LaneId id = lanes[{lane->source, lane->id}] =
          LaneId{static_cast<uint32_t>(catalog.lanes().size())};
      trace.define(LaneInfo{id, live.at(lane->source), lane->spec});
    } else if (const auto* schema = std::get_if<wire::SchemaAdded>(&report)) {
      const SchemaId id = schemas[{schema->source, schema->id}] =
          SchemaId{static_cast<uint32_t>(catalog.schemas().size())};
      trace.define(SchemaInfo{id, schema->schema});
    } else if (const auto* ended = std::get_if<wire::SourceEnded>(&report)) {
      EXPECT_EQ(live.erase(ended->source), 1U);
    } else if (const auto* records = std::get_if<wire::Records>(&report)) {
      EXPECT_TRUE(live.contains(records->source));
      take(*records);
    } else if (const auto* answer = std::get_if<wire::Started>(&report)) {
      started = *answer;
    } else if (const auto* warning = std::get_if<wire::Warning>(&report)) {
      warnings.push_back(warning->text);
    }
    stopped |= std::holds_alternative<wire::Stopped>(report);
  }

  void SetUp() override { trace.define(MachineInfo{{}, "host"}); }

  Trace trace;
  std::map<LocalSourceId, SourceId> live;
  std::map<std::pair<LocalSourceId, LocalLaneId>, LaneId> lanes;
  std::map<std::pair<LocalSourceId, LocalSchemaId>, SchemaId> schemas;
  std::function<void(const Event&)> on_event;
  wire::Started started;
  Words warnings;
  bool stopped = false;
  uint64_t serial = 0;
  uint64_t lost = 0;
  size_t reports = 0;
  size_t page_reports = 0;
  std::map<Tid, std::string> thread_names;
  PageDecoder decoder;
  TempFolder folder;
  EventLoop loop;
  Collector collector{loop, [this](const wire::Report& report) { take(report); }, folder / "socket"};
};

class CollectingKernel : public Collecting {
  void SetUp() override {
    NEEDS_KERNEL();
    Collecting::SetUp();
  }
};

}  // namespace hvtrace::test
