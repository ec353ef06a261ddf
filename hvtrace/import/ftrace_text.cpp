#include "import/ftrace_text.hpp"

#include <re2/re2.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "import/kernel_records.hpp"
#include "import/kernel_text.hpp"

namespace hvtrace::import {
namespace {

// The instance, the process and the flags may be absent. The second line is of the latency format.
//   audio:  bash-6110  (  6110) [000] d..2.  11354.428293:
//           bash-6110    0d..2.  11354428293us :
struct EventHead {
  TimedLine time{};
  std::string_view instance{};
  std::string_view name{};
  Tid tid = kNoTid;
  Pid pid = kNoPid;
  uint32_t cpu = 0;
  std::string_view flags{};
};

std::string_view take_instance(std::string_view& text) {
  const size_t blank = text.find(' ');
  if (blank == std::string_view::npos || blank < 2 || text[blank - 1] != ':') return {};
  return std::exchange(text, without_blanks(text.substr(blank))).substr(0, blank - 1);
}

// `indented`: the line starts with a blank, so its first word is no instance.
std::optional<EventHead> read_head(const TimedLine& time, bool indented) {
  EventHead head{time};
  std::string_view rest = time.before;
  std::string_view word = take_last_word(rest);
  if (!word.ends_with(']') && rest.ends_with(']')) head.flags = std::exchange(word, take_last_word(rest));
  if (word.starts_with('[') && word.ends_with(']')) {
    word = word.substr(1, word.size() - 2);
  } else {
    head.flags = word.substr(std::min(word.find_first_not_of("0123456789"), word.size()));
    word.remove_suffix(head.flags.size());
    if (head.flags.size() < 3) return std::nullopt;
  }
  const auto cpu = parse_integer<uint16_t>(word);
  if (const size_t open = rest.rfind('('); rest.ends_with(')') && open != std::string_view::npos) {
    head.pid = Pid{
        parse_integer<int32_t>(without_blanks(rest.substr(open + 1, rest.size() - open - 2))).value_or(-1)};
    rest = without_blanks(rest.substr(0, open));
  }
  const size_t dash = rest.rfind('-');
  const auto tid =
      dash != std::string_view::npos ? parse_integer<int32_t>(rest.substr(dash + 1)) : std::nullopt;
  if (!cpu || !tid) return std::nullopt;
  head.cpu = *cpu;
  head.tid = Tid{*tid};
  head.name = rest.substr(0, dash);
  if (!indented) head.instance = take_instance(head.name);
  return head;
}

std::optional<EventHead> find_head(std::string_view line) {
  std::optional<EventHead> head;
  find_time(line, [&](const TimedLine& time) {
    return (head = read_head(time, line.starts_with(' '))).has_value();
  });
  return head;
}

WakeContext context_in(std::string_view flags) {
  const auto has = [&](const char* letters) {
    return flags.find_first_of(letters) != std::string_view::npos;
  };
  return has("zZ")   ? WakeContext::kNmi
         : has("hH") ? WakeContext::kInterrupt
         : has("s")  ? WakeContext::kSoftirq
                     : WakeContext::kThread;
}

// The kernel prints some events without their names.
void start_ftrace_event(Draft& draft, std::string_view text) {
  const size_t end = std::min(text.find_first_of(":( "), text.size());
  const std::string_view word = text.substr(0, end);
  const std::string_view rest = text.substr(end);
  const auto start_call = [&](const char* prefix, std::string_view body) {
    start_printed_event(draft, "syscalls", prefix + std::string(word.substr(4)), body);
  };
  if (word.starts_with("sys_") && rest.starts_with('(') && rest.ends_with(')')) {
    start_call("sys_enter_", rest.substr(1, rest.size() - 2));
  } else if (word.starts_with("sys_") && rest.starts_with(" -> ")) {
    start_call("sys_exit_", rest.substr(4));
  } else if (text.find("stack trace") != std::string_view::npos && text.ends_with('>') &&
             (text.starts_with('<') || word.ends_with("_stack"))) {
    const bool of_user = text.find("user") != std::string_view::npos;
    draft.start("ftrace", of_user ? "user_stack" : "kernel_stack", EventKind::kInstant);
  } else if (rest.starts_with(" <-")) {
    draft.start("ftrace", "function", EventKind::kInstant);
    draft.add_text("function", word);
    draft.add_text("parent", rest.substr(3));
  } else if (word == "tracing_mark_write" || word == "0" || !rest.starts_with(':') || word.empty()) {
    start_printed_event(draft, "ftrace", "print", text);
  } else {
    start_printed_event(draft, subsystem_of(word), word, without_blanks(rest.substr(1)));
  }
}

}  // namespace

bool is_ftrace_line(std::string_view line) { return line.starts_with("# tracer: ") || find_head(line); }

class FtraceText::Reader {
 public:
  explicit Reader(Stage& stage) : stage_(stage), machine_(stage.machine()) {}

  void add_line(std::string_view line, uint64_t number) {
    const std::string_view text = without_blanks(line);
    if (text.starts_with("=> ") && held_) {
      const std::string_view frame = text.substr(3);
      return stack_.add(frame.substr(0, std::min(frame.find("+0x"), frame.find(" ("))));
    }
    add_held();
    if (line.starts_with('#')) return read_comment(line);
    if (const auto head = find_head(line)) return start(*head, number);
    if (read_loss(text) || text.empty()) return;
    if (started_ || has_a_time(line))
      stage_.reject("line " + std::to_string(number), "it is no event of ftrace");
  }

  void finish() {
    add_held();
    for (const auto& [key, cpu] : cpus_) {
      if (cpu.lost) stage_.lose(stage_.empty() ? Stamp{} : stage_.last(), cpu.lane, *cpu.lost, "buffer full");
    }
    cpus_.clear();
    started_ = false;
  }

 private:
  struct Cpu {
    LaneId lane;
    WriterClock clock;
    std::optional<uint64_t> lost{};  // Before its next record; 0 if the count is not known.
  };

  Cpu& cpu_of(std::string_view instance, uint32_t number) {
    const LaneId lane = cpu_lane(stage_, machine_, number, instance);
    return cpus_.try_emplace(lane, Cpu{lane, WriterClock(stage_)}).first->second;
  }

  void read_comment(std::string_view line) {
    static const RE2 kEntries(R"(entries-written: (\d+)/(\d+) +#P:(\d+))", RE2::Latin1);
    static const RE2 kRelease(R"(latency trace v\S+ on (\S+))", RE2::Latin1);
    const re2::StringPiece text(line.data(), line.size());
    SystemInfo& system = stage_.machines[raw(machine_)].system;
    uint64_t kept = 0;
    uint64_t written = 0;
    if (RE2::PartialMatch(text, kEntries, &kept, &written, &system.cpus) && written > kept) {
      const SourceId source = stage_.source(machine_, "kernel", SourceRole::kKernel);
      stage_.sources[raw(source)].status.ledger.evicted += written - kept;
      stage_.warn(format_count(written - kept) +
                  " older events were overwritten, so its CPUs' records may start at different times");
    }
    if (std::string release; RE2::PartialMatch(text, kRelease, &release))
      system.release = release.substr(0, kMaxNameBytes);
    if (line.starts_with("# tracer: function_graph")) {
      throw Error(
          "it is a graph of functions, whose lines have no times of their own; take the trace with "
          "`trace-cmd extract`, and merge its trace.dat");
    }
  }

  bool read_loss(std::string_view line) {
    static const RE2 kLoss(R"((?:(\S+): +)?CPU:(\d{1,4}) \[(?:LOST )?(?:(\d+) )?EVENTS(?: DROPPED)?\])",
                           RE2::Latin1);
    std::string instance;
    uint32_t cpu = 0;
    std::string count;
    if (!RE2::FullMatch({line.data(), line.size()}, kLoss, &instance, &cpu, &count)) return false;
    std::optional<uint64_t>& lost = cpu_of(instance, cpu).lost;
    lost = lost.value_or(0) + parse_integer<uint64_t>(count).value_or(0);
    return true;
  }

  void start(const EventHead& head, uint64_t number) {
    if (!in_ticks_ && head.time.in_ticks) stage_.clock.rate.reset();
    if (!in_ticks_) in_ticks_ = head.time.in_ticks;
    if (in_ticks_ != head.time.in_ticks)
      return stage_.reject("line " + std::to_string(number), "it mixes ticks with seconds");
    started_ = true;
    Cpu& cpu = cpu_of(head.instance, head.cpu);
    const Stamp stamp = cpu.clock.sorted_in(cpu.lane, head.time.stamp);
    if (cpu.lost) stage_.lose_before(stamp, cpu.lane, *std::exchange(cpu.lost, std::nullopt), "buffer full");

    // This name is the last that the kernel saw, so it only stands in until an event gives one.
    const ThreadName* known = stage_.thread(machine_, head.tid);
    const bool needs_name = (known == nullptr || known->name.empty()) && !head.name.starts_with('<');
    stage_.learn_thread(machine_, {head.tid, head.pid, needs_name ? std::string(head.name) : ""}, stamp);
    start_ftrace_event(draft_, head.time.after);
    if (is_wake_up(draft_) && !head.flags.empty()) add_wake_context(draft_, context_in(head.flags));
    held_ = Staged{stamp, cpu.lane, {}, head.tid, head.time.step};
  }

  void add_held() {
    if (!held_) return;
    stack_.move_to(draft_);
    add_kernel_record(stage_, *held_, draft_);
    held_.reset();
  }

  Stage& stage_;
  MachineId machine_;
  std::map<LaneId, Cpu> cpus_;
  std::optional<bool> in_ticks_;
  bool started_ = false;
  std::optional<Staged> held_;  // It waits for the lines of its stack.
  Draft draft_;
  PrintedStack stack_;
};

FtraceText::FtraceText(Stage& stage) : reader_(std::make_unique<Reader>(stage)) {}
FtraceText::~FtraceText() = default;
void FtraceText::add_line(std::string_view line, uint64_t number) { reader_->add_line(line, number); }
void FtraceText::finish() { reader_->finish(); }

}  // namespace hvtrace::import
