// What `perf script` prints: samples and tracepoints, each perhaps with a call chain.
#include "base/text.hpp"
#include "import/importers.hpp"
#include "import/kernel_records.hpp"
#include "import/kernel_text.hpp"
#include "model/stacks.hpp"

namespace hvtrace::import {
namespace {

//   name  pid/tid [cpu]  time:  period  event: body        the pid, the CPU and the period may be absent
struct SampleHead {
  TimedLine time{};
  std::string_view name{};
  Pid pid = kNoPid;
  Tid tid = kNoTid;
  std::optional<uint32_t> cpu{};
  std::optional<uint64_t> period{};
  std::string_view event{};
  std::string_view body{};
};

std::string_view take_first_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t"));
  text = without_blanks(text.substr(word.size()));
  return word;
}

std::optional<SampleHead> read_sample_head(const TimedLine& time) {
  SampleHead head{time, time.before};
  std::string_view ids = take_last_word(head.name);
  if (ids.starts_with('[') && ids.ends_with(']')) {
    // An event that is bound to no CPU has -01.
    const auto cpu = parse_integer<int16_t>(ids.substr(1, ids.size() - 2));
    if (!cpu) return std::nullopt;
    if (*cpu >= 0) head.cpu = *cpu;
    ids = take_last_word(head.name);
  }
  const size_t slash = ids.find('/');
  const auto tid = parse_integer<int32_t>(ids.substr(slash + 1));
  const auto pid = slash == std::string_view::npos ? -1 : parse_integer<int32_t>(ids.substr(0, slash));
  if (!tid || !pid || time.in_ticks) return std::nullopt;
  head.tid = Tid{std::max(*tid, -1)};
  head.pid = Pid{std::max(*pid, -1)};

  head.body = time.after;
  head.event = take_first_word(head.body);
  if ((head.period = parse_integer<uint64_t>(head.event))) head.event = take_first_word(head.body);
  if (!head.event.ends_with(':') && !head.event.starts_with("PERF_RECORD_")) return std::nullopt;
  head.event = head.event.substr(0, head.event.find_last_not_of(':') + 1);
  return head;
}

std::optional<SampleHead> find_sample_head(std::string_view line) {
  std::optional<SampleHead> head;
  find_time(line, [&](const TimedLine& time) { return (head = read_sample_head(time)).has_value(); });
  return head;
}

// From "ffffffff8172c2a5 kmem_cache_free+0x65 ([kernel.kallsyms])". Empty if the text is no frame.
std::optional<std::string> function_in(std::string_view frame) {
  const std::string_view address = take_first_word(frame);
  if (!parse_integer<uint64_t>(address, 16)) return std::nullopt;
  std::string_view file;
  const size_t open = std::min(frame.rfind(" (/"), frame.rfind(" (["));
  if (frame.ends_with(')') && (open != std::string_view::npos || frame.ends_with(" (inlined)"))) {
    const size_t start = open != std::string_view::npos ? open : frame.rfind(" (");
    file = frame.substr(start + 2, frame.size() - start - 3);
    frame = frame.substr(0, start);
  }
  frame = frame.substr(0, frame.rfind("+0x"));
  if (frame == "[unknown]" && file.starts_with('/'))
    return "[" + std::string(file.substr(file.rfind('/') + 1)) + "]";
  return frame.empty() ? "0x" + std::string(address) : std::string(frame);
}

// A tracepoint is "sched:sched_switch". After a counter's name, a colon only brings modifiers, as in
// "cycles:ppp".
bool is_tracepoint(std::string_view event) {
  const size_t colon = event.find(':');
  return colon != std::string_view::npos &&
         event.substr(colon + 1).find_first_not_of("ukhIGHpPSDWeb") != std::string_view::npos;
}

class PerfScriptImporter {
 public:
  PerfScriptImporter(ByteStream& bytes, Stage& stage)
      : bytes_(bytes), stage_(stage), machine_(stage.machine()) {}

  void read() {
    bytes_.skip_byte_order_mark();
    while (const auto line = bytes_.next_line()) add_line(*line);
    add_held();
    if (passed_over_ > 0)
      stage_.warn(format_count(passed_over_) +
                  " of perf's own records, which are no events, were passed over");
  }

 private:
  void add_line(std::string_view line) {
    if (line.starts_with('#')) return read_header(line);
    if (const auto head = find_sample_head(line)) {
      add_held();
      return start(*head);
    }
    const auto function =
        held_ && line.find_first_of(" \t") == 0 ? function_in(without_blanks(line)) : std::nullopt;
    if (function) return stack_.add(*function);
    add_held();
    if (!stage_.empty() || has_a_time(line))
      stage_.reject("line " + std::to_string(bytes_.line_number()), "it is no event of perf");
  }

  void read_header(std::string_view line) {
    SystemInfo& system = stage_.machines[raw(machine_)].system;
    const std::string value(without_blanks(line.substr(line.find(':') + 1)).substr(0, kMaxNameBytes));
    if (line.starts_with("# os release :")) system.release = value;
    if (line.starts_with("# arch :")) system.architecture = value;
    if (line.starts_with("# nrcpus avail :")) system.cpus = parse_integer<uint32_t>(value).value_or(0);
  }

  LaneId lane_for(const SampleHead& head, bool is_sample) {
    const SourceId source = is_sample ? stage_.source(machine_, kProfileSource, SourceRole::kProcess)
                                      : stage_.source(machine_, "kernel", SourceRole::kKernel);
    return head.cpu ? stage_.lane(source, {LaneKind::kCpu, "", *head.cpu})
                    : stage_.lane(source, {}, raw(head.tid));
  }

  void start(const SampleHead& head) {
    const Stamp stamp = head.time.stamp;
    if (head.event.starts_with("PERF_RECORD_LOST")) {
      std::string_view body = head.body;
      const uint64_t count = parse_integer<uint64_t>(take_last_word(body)).value_or(0);
      return stage_.lose(stamp, lane_for(head, !has_tracepoints_), count, "buffer full");
    }
    if (head.event.starts_with("PERF_RECORD_")) return void(++passed_over_);

    // perf calls a thread that it does not know ":TID".
    if (head.tid != kNoTid)
      stage_.learn_thread(
          machine_, {head.tid, head.pid, head.name.starts_with(':') ? "" : std::string(head.name)}, stamp);
    const bool is_sample = !is_tracepoint(head.event);
    has_tracepoints_ |= !is_sample;
    const size_t colon = head.event.find(':');
    is_sample
        ? start_sample(head, head.event.substr(0, std::min(colon, head.event.find('/'))))
        : start_printed_event(draft_, head.event.substr(0, colon), head.event.substr(colon + 1), head.body);
    const LaneId lane = lane_for(head, is_sample);
    held_ = Staged{clocks_.try_emplace(lane, stage_).first->second.sorted_in(lane, stamp),
                   lane,
                   {},
                   head.tid,
                   head.time.step};
  }

  void start_sample(const SampleHead& head, std::string_view counter) {
    draft_.start(kSampleEvent, EventKind::kInstant);
    // Only these count time, so only their samples say how long a function ran.
    const bool counts_time = counter == "cpu-clock" || counter == "task-clock";
    if (!counts_time) draft_.add_text("event", head.event);
    if (head.period) draft_.add(counts_time ? "period_ns" : "period", FieldType::kUint, *head.period);
    if (const auto function = function_in(head.body)) stack_.add(*function);
  }

  void add_held() {
    if (!held_) return;
    stack_.move_to(draft_);
    add_kernel_record(stage_, *held_, draft_);
    held_.reset();
  }

  ByteStream& bytes_;
  Stage& stage_;
  MachineId machine_;
  std::map<LaneId, WriterClock> clocks_;
  std::optional<Staged> held_;  // It waits for the lines of its call chain.
  Draft draft_;
  PrintedStack stack_;
  bool has_tracepoints_ = false;
  uint64_t passed_over_ = 0;
};

}  // namespace

bool is_perf_script_line(std::string_view line) {
  const auto head = find_sample_head(line);
  // The head of a log's line can look the same, but it is not followed by a period or a tracepoint.
  return head && head->time.step <= 1us &&
         (head->period || head->cpu || is_tracepoint(head->event) || function_in(head->body) ||
          head->body.empty());
}

void import_perf_script(ByteStream& bytes, Stage& stage) { PerfScriptImporter(bytes, stage).read(); }

}  // namespace hvtrace::import
