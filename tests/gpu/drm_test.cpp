// The kernel's GPU jobs, from made-up pages and records.
#include <gmock/gmock.h>

#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

#include "files/trace_dat.hpp"
#include "gpu/kernel_formats.hpp"
#include "kernel/pages.hpp"
#include "query/gpu_job_sink.hpp"
#include "record/markers.hpp"
#include "support/programs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// "job by game on DRM scheduler, gfx: queued at 1, 2 to 5", in milliseconds after the first second.
Words jobs_in(const Trace& trace) {
  const auto in_ms = [](Nanos time) { return std::to_string((time - 1s) / 1ms); };
  Words jobs;
  for (const Record& job : trace.find("drm:*")) {
    const Nanos queued{job.numbers.contains("queued") ? job.numbers.at("queued") : 0};
    jobs.push_back(job.name.substr(4) + " by " + job.texts.at("submitter") + " on " + job.source + ", " +
                   trace.catalog.lane(job.lane).spec.name + ": " +
                   (queued > 0ns ? "queued at " + in_ms(queued) + ", " : "") + in_ms(job.time) + " to " +
                   in_ms(job.end()));
  }
  return jobs;
}

// A page of the scheduler's events.
class SchedulerPage {
 public:
  enum Step : uint8_t { kQueue, kRun, kDone };

  explicit SchedulerPage(std::vector<KernelFormat> formats) : formats_(std::move(formats)) {}

  void add(int millisecond, Step step, int32_t tid, uint64_t fence, const std::string& ring = "gfx") {
    const KernelFormat& format = formats_[step];
    std::string entry = packed(static_cast<uint16_t>(100 + step), uint16_t{0}, tid);
    entry.resize(format.fields.back().offset + format.fields.back().size);
    for (const KernelFormat::Field& field : format.fields) {
      uint64_t value = field.name == "fence"           ? 0xffff8880'00000000 + fence
                       : field.name == "fence_context" ? 77
                                                       : fence;
      if (field.type == kTextField) {
        const std::string text = field.name == "dev" ? "0000:03:00.0" : ring;
        value = entry.size() | (text.size() + 1) << 16;
        entry += padded(text, text.size() / 4 * 4 + 4);
      }
      std::memcpy(entry.data() + field.offset, &value, field.size);
    }
    items_ +=
        item_of(static_cast<uint32_t>((millisecond - std::exchange(now_, millisecond)) * 1'000'000), entry);
  }

  std::string file() const {
    Words formats;
    for (const KernelFormat& format : formats_) {
      std::string fields;
      for (const KernelFormat::Field& field : format.fields)
        fields += KernelFormat::line_of(field) + "\tsigned:0;\n";
      formats.push_back(event_format(format.name, 100 + static_cast<int>(formats.size()), fields));
    }
    return trace_dat_of("gpu_scheduler", formats, "10 game\n20 trainer\n30 gfx\n", "",
                        packed(uint64_t{1'000'000'000}, uint64_t{items_.size()}) + items_);
  }

 private:
  std::vector<KernelFormat> formats_;
  std::string items_;
  int now_ = 0;
};

TEST(DrmImport, TheSchedulersJobsOfBothGenerationsBecomeSpans) {
  using enum SchedulerPage::Step;
  for (const auto& [formats, device] :
       {std::pair(old_scheduler_formats(), "scheduler"), {new_scheduler_formats(), "0000:03:00.0"}}) {
    SCOPED_TRACE(device);
    SchedulerPage page(formats);
    page.add(0, kDone, 0, 9);  // From before the trace.
    page.add(1, kQueue, 20, 1);
    page.add(2, kRun, 30, 1);
    // Handed to the hardware while the trainer's runs.
    page.add(3, kQueue, 10, 2);
    page.add(4, kRun, 30, 2);
    page.add(5, kQueue, 10, 3, "sdma0");
    page.add(6, kRun, 30, 3, "sdma0");
    page.add(7, kDone, 0, 3);
    page.add(50, kDone, 0, 1);
    page.add(52, kDone, 0, 2);
    // With a fence that is used again, and no record of its submission.
    page.add(60, kRun, 30, 1);
    page.add(61, kDone, 0, 1);
    page.add(70, kQueue, 10, 4);
    const TempFolder folder;
    write_file(folder / "t.dat", page.file());
    const Finished merged = run_hvtrace({"merge", "-o", folder / "t.hvt", "--input", folder / "t.dat"});
    ASSERT_EQ(merged.status, 0) << merged.errors;

    const Trace trace(folder / "t.hvt");
    EXPECT_EQ(trace.inconsistencies(), "");
    const std::string on = std::string(" on DRM ") + device + ", ";
    const Words expected{"job by trainer" + on + "gfx: queued at 1, 2 to 50",
                         "job by game" + on + "sdma0: queued at 5, 6 to 7",
                         "job by game" + on + "gfx: queued at 3, 50 to 52", "job by " + on + "gfx: 60 to 61"};
    EXPECT_EQ(jobs_in(trace), expected);
    EXPECT_EQ(trace.status("host/DRM *").ledger.lost, 1U);
    EXPECT_EQ(trace.find("gpu_scheduler:*").size(), 13U);
    const auto report = nlohmann::json::parse(run_hvtrace({"report", folder / "t.hvt", "--json"}).output);
    EXPECT_EQ(report.at("devices").at(0).at("busy_ns"), 51'000'000);

    // They are not made a second time, and they are made from another format too.
    const Words again{"sh", "-c", R"(cd "$0" && "$1" merge -o u.hvt --input t.hvt &&
        "$1" dump t.hvt -e 'gpu_scheduler:*' --format jsonl >t.jsonl && "$1" merge -o v.hvt --input t.jsonl)",
                      folder.path(), built("bin/hvtrace")};
    ASSERT_EQ(run(again).status, 0);
    EXPECT_EQ(jobs_in(Trace(folder / "u.hvt")), expected);
    EXPECT_EQ(Trace(folder / "v.hvt").find("drm:job").size(), 4U);
  }
}

// A live stream through the sink.
class DrmStream : public testing::Test {
 protected:
  enum Type : uint32_t {
    kLost,
    kQueue,
    kResponse,
    kNumberedQueue,
    kNumberedResponse,
    kInit,
    kWaitStart,
    kWaitEnd
  };
  static constexpr uint64_t kFlush = 0x104;
  static constexpr uint64_t kSubmit = 0x207;

  DrmStream() {
    in.define(MachineInfo{kHostMachine, "host"});
    in.define(SourceInfo{.name = "kernel", .role = SourceRole::kKernel});
    in.define(LaneInfo{.spec = {LaneKind::kCpu}});
    const std::vector<Field> command{{"dev"}, {"vq"}, {"type"}, {"flags"}, {"fence_id"}};
    std::vector<Field> numbered = command;
    numbered.push_back({"seqno"});
    const std::vector<Field> fence{
        {"driver", FieldType::kString}, {"timeline", FieldType::kString}, {"context"}, {"seqno"}};
    for (const Schema& schema :
         {marker_schemas().at(raw(Marker::kLost)), Schema{"virtio_gpu", "virtio_gpu_cmd_queue", {}, command},
          Schema{"virtio_gpu", "virtio_gpu_cmd_response", {}, command},
          Schema{"virtio_gpu", "virtio_gpu_cmd_queue", {}, numbered},
          Schema{"virtio_gpu", "virtio_gpu_cmd_response", {}, numbered},
          Schema{"dma_fence", "dma_fence_init", {}, fence},
          Schema{"dma_fence", "dma_fence_wait_start", {}, fence},
          Schema{"dma_fence", "dma_fence_wait_end", {}, fence}}) {
      define(schema);
    }
    in.define(ThreadInfo{kHostMachine, {Tid{10}, Pid{10}, "game"}});
    in.define(ThreadInfo{kHostMachine, {Tid{11}, Pid{10}, "render"}});
  }

  uint32_t define(const Schema& schema) {
    in.define(SchemaInfo{SchemaId{schemas}, schema});
    return schemas++;
  }
  void add(int millisecond, uint32_t type, std::initializer_list<Value> values, int32_t tid = 11,
           LaneId lane = {}) {
    EventBuffer one;
    one.push({1s + millisecond * 1ms, 0ns, nullptr, lane, SchemaId{type}, Tid{tid}},
             {values.begin(), values.size()});
    in.write(one.events());
    in.send();
  }
  Words finish() {
    in.finish();
    std::ranges::stable_sort(trace.records, {}, &Record::time);
    return jobs_in(trace);
  }

  Trace trace;
  query::GpuJobSink sink{trace};
  BatchBuilder in{sink};
  uint32_t schemas = 0;
};

TEST_F(DrmStream, VirtioCommandsWithNoNumberGoByTheirOrderOrTheirFence) {
  add(1, kQueue, {0, 0, kSubmit, 1, 40});
  add(2, kQueue, {0, 0, kFlush, 0, 0});
  add(3, kQueue, {0, 0, 0x105, 0, 0});
  add(3, kQueue, {0, 1, 0x301, 0, 0});
  add(4, kResponse, {0, 0, 0x1100, 0, 0});
  add(6, kResponse, {0, 0, 0x1100, 0, 0});
  add(7, kResponse, {0, 0, 0x1100, 0, 0});
  add(9, kResponse, {0, 0, 0x1100, 1, 40});
  EXPECT_THAT(finish(),
              ElementsAre("SUBMIT_3D by game on DRM virtio-gpu 0, control: queued at 1, 1 to 9",
                          "RESOURCE_FLUSH by game on DRM virtio-gpu 0, control: queued at 2, 2 to 4",
                          "TRANSFER_TO_HOST_2D by game on DRM virtio-gpu 0, control: queued at 3, 4 to 6"));
  EXPECT_EQ(trace.status("host/DRM *").ledger.lost, 0U);
}

TEST_F(DrmStream, ALossGivesUpWhatIsInFlight) {
  add(1, kNumberedQueue, {0, 0, kFlush, 0, 0, 5});
  add(2, kLost, {3, "buffer full"});
  add(3, kNumberedQueue, {1, 1, 0x301, 0, 0, 6});
  add(4, kNumberedResponse, {0, 0, 0x1100, 0, 0, 5});
  add(5, kNumberedResponse, {1, 1, 0x301, 0, 0, 6});
  EXPECT_THAT(finish(), ElementsAre("MOVE_CURSOR by game on DRM virtio-gpu 1, cursor: queued at 3, 3 to 5"));
  EXPECT_EQ(trace.status("host/DRM virtio-gpu 0").ledger.lost, 1U);
}

TEST_F(DrmStream, WhatIsDefinedAfterTheSpansKeepsItsMeaning) {
  add(1, kInit, {"vgem", "unbound", 3, 1}, 10);
  add(2, kWaitStart, {"vgem", "unbound", 3, 1}, 12);
  add(5, kWaitEnd, {"vgem", "unbound", 3, 1}, 12);
  in.define(SourceInfo{.id = SourceId{1}, .name = "late", .pid = Pid{40}});
  in.define(LaneInfo{LaneId{1}, SourceId{1}});
  add(6, define({"app", "tick", {}, {{"n"}}}), {7}, 40, LaneId{1});
  in.define(SourceStatus{.source = SourceId{1}, .ledger = {1, 1}, .ending = Ending::kStopped});
  EXPECT_THAT(finish(), ElementsAre("fence_wait by game on DRM fences, vgem unbound: 2 to 5"));
  EXPECT_EQ(trace.find("drm:fence_wait").at(0).numbers.at("waiter_tid"), 12);
  EXPECT_EQ(trace.find("app:tick").at(0).source, "late");
  EXPECT_EQ(trace.status("host/late").ledger.written, 1U);
}

TEST_F(DrmStream, RandomEventsGiveOnlyPossibleSpansAndEachCommandIsCounted) {
  std::mt19937_64 random(13);
  uint64_t begun = 0;
  for (int time = 0; time < 20'000; ++time) {
    const auto type = static_cast<Type>(random() % 8);
    const auto few = [&](uint64_t count) { return random() % count; };
    const uint64_t queue = few(2);
    if (type == kLost && few(20) == 0) add(time, type, {1, "buffer full"});
    if (type == kQueue || type == kResponse) add(time, type, {few(2), queue, random(), few(2), few(4)});
    if (type == kNumberedQueue || type == kNumberedResponse)
      add(time, type, {2 + few(2), queue, 0x100 + few(20), few(2), few(4), few(9)});
    if (type >= kInit)
      add(time, type, {"d", std::to_string(few(1000)).c_str(), few(3), few(3)}, static_cast<int32_t>(few(4)));
    begun += (type == kQueue && queue == 0) || type == kNumberedQueue || type == kWaitStart ? 1 : 0;
  }
  const size_t spans = finish().size();
  uint64_t lost = 0;
  for (const SourceInfo& source : trace.catalog.sources())
    lost += trace.catalog.status(source.id).ledger.lost;
  EXPECT_EQ(spans + lost, begun);
  EXPECT_GT(spans, begun / 4);
  EXPECT_LT(trace.catalog.lanes().size(), 300U);
  for (const Record& span : trace.find("drm:*")) {
    ASSERT_GE(span.duration, 0ns);
    ASSERT_LE(span.numbers.contains("queued") ? span.numbers.at("queued") : 0, span.time.count());
  }
}

}  // namespace
}  // namespace hvtrace::test
