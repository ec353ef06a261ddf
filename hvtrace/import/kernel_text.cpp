#include "import/kernel_text.hpp"

#include <re2/re2.h>

#include <algorithm>

#include "base/text.hpp"
#include "import/kernel_records.hpp"
#include "import/places.hpp"
#include "model/stacks.hpp"

namespace hvtrace::import {
namespace {

// The time of a line lies within this many bytes of its start.
constexpr size_t kLongestHead = 256;
constexpr std::string_view kDigits = "0123456789";
constexpr int kMinorBits = 20;

// Events that are not printed as key=value, by the kernel or by the plugins of trace-cmd and perf.
struct PrintedForm {
  std::string_view events;
  const char* expression;
};
constexpr PrintedForm kPrintedForms[] = {
    {"sched_switch",
     R"((?P<prev_comm>.*):(?P<prev_pid>\d+) \[(?P<prev_prio>-?\d+)\] (?P<prev_state>\S+) ==> )"
     R"((?P<next_comm>.*):(?P<next_pid>\d+) \[(?P<next_prio>-?\d+)\])"},
    {"sched_waking sched_wakeup sched_wakeup_new",
     R"((?P<comm>.*):(?P<pid>\d+) \[(?P<prio>-?\d+)\](?: success=\d+| ?<CANT FIND FIELD success>)? CPU:(?P<target_cpu>\d+))"},
    {"block_rq_insert block_rq_issue",
     R"((?P<dev>\d+,\d+) (?P<rwbs>\S*) (?P<bytes>\d+) \((?P<cmd>.*)\) (?P<sector>\d+) \+ (?P<nr_sector>\d+) )"
     R"((?:(?P<ioprio>\S+) )?\[(?P<comm>.*)\])"},
    {"block_rq_complete block_rq_requeue",
     R"((?P<dev>\d+,\d+) (?P<rwbs>\S*) \((?P<cmd>.*)\) (?P<sector>\d+) \+ (?P<nr_sector>\d+) )"
     R"((?:(?P<ioprio>\S+) )?\[(?P<error>-?\d+)\])"},
    {"sys_enter", R"(NR (?P<id>-?\d+) \((?P<args0>\w+), (?P<args1>\w+), (?P<args2>\w+), (?P<args3>\w+), )"
                  R"((?P<args4>\w+), (?P<args5>\w+)\))"},
    {"sys_exit", R"(NR (?P<id>-?\d+) = (?P<ret>-?\d+))"},
    {"softirq_entry softirq_exit softirq_raise", R"(vec=(?P<vec>\d+) \[action=\w+\])"},
    {"workqueue_execute_start workqueue_execute_end workqueue_activate_work",
     R"(work struct (?P<work>\w+)(?::? function[ =](?P<function>.*))?)"},
    {"workqueue_queue_work",
     R"(work struct=(?P<work>\w+) function=(?P<function>.*) workqueue=(?P<workqueue>.*) )"
     R"(req_cpu=(?P<req_cpu>-?\d+) cpu=(?P<cpu>-?\d+))"},
    {"kvm_entry", R"(vcpu (?P<vcpu_id>\d+)(?:,? rip (?P<rip>\w+))?(?: (?P<text>.*))?)"},
    {"kvm_exit",
     R"((?:vcpu (?P<vcpu_id>\d+) )?reason (?P<exit_reason>\S+)(?: \S+)*? rip (?P<guest_rip>\w+)(?: (?P<text>.*))?)"},
    {"print bprint bputs", R"(ip=(?P<caller>\S+) buf=(?P<buf>.*))"},
    {"print bprint bputs", R"((?:(?P<caller>[\w.+/]+): ?)?(?P<buf>.*))"},
};

// Flags and names can look like numbers, and must not become those.
bool is_always_text(std::string_view name) {
  return name.ends_with("comm") || name == "name" || name == "buf" || name == "cmd" || name == "text" ||
         name == "rwbs" || name == "caller";
}

bool is_bare_hexadecimal(std::string_view name, std::string_view text) {
  constexpr size_t kPointerDigits = 16;
  const bool is_pointer = text.size() == kPointerDigits &&
                          (text.front() == '0' || text.find_first_not_of(kDigits) != std::string_view::npos);
  return is_pointer || name == "clone_flags" || name == "work" ||
         (name.starts_with("args") && name.size() == 5);
}

// False if the text is no number.
bool add_printed_number(Draft& draft, std::string_view name, std::string_view text) {
  const bool prefixed = text.starts_with("0x");
  if (prefixed || is_bare_hexadecimal(name, text)) {
    const auto number = parse_integer<uint64_t>(text.substr(prefixed ? 2 : 0), 16);
    if (number) draft.add(name, name == "ret" ? FieldType::kInt : FieldType::kAddress, *number);
    return number.has_value();
  }
  if (const size_t comma = text.find(','); name == "dev" && comma != std::string_view::npos) {
    const auto major = parse_integer<uint16_t>(text.substr(0, comma));
    const auto minor = parse_integer<uint32_t>(text.substr(comma + 1));
    if (major && minor) draft.add(name, FieldType::kUint, uint64_t{*major} << kMinorBits | *minor);
    return major && minor;
  }
  // A zero in front means octal, except in the number of a CPU.
  if (text.size() > 1 && text.front() == '0' && !name.ends_with("cpu")) return false;
  if (const auto number = parse_integer<int64_t>(text)) {
    if (!add_symbolic_number(draft, name, static_cast<uint64_t>(*number), ""))
      draft.add(name, FieldType::kInt, *number);
    return true;
  }
  const auto large = parse_integer<uint64_t>(text);
  if (large) draft.add(name, FieldType::kUint, *large);
  return large.has_value();
}

void add_printed_field(Draft& draft, std::string_view name, std::string_view text) {
  if (is_always_text(name)) return draft.add_text(name, text);
  if (name == "ret" && draft.name() == "irq_handler_exit" && text.ends_with("handled"))
    return draft.add(name, FieldType::kInt, text == "handled");
  // trace-cmd's name for one of AMD's, which the kernel prints in lower case.
  if (name == "exit_reason" && text.starts_with("EXIT_"))
    return draft.add_text(name, lower_case(text.substr(5)));
  if (!add_printed_number(draft, name, text)) add_text_or_symbol(draft, name, text);
}

bool add_by_form(Draft& draft, std::string_view body) {
  static const auto kByEvent = [] {
    std::multimap<std::string_view, std::shared_ptr<const RE2>> forms;
    for (const PrintedForm& form : kPrintedForms) {
      const auto expression = std::make_shared<const RE2>(form.expression, RE2::Latin1);
      for (const std::string_view event : split(form.events, " ")) forms.emplace(event, expression);
    }
    return forms;
  }();
  std::array<re2::StringPiece, 10> groups;
  for (auto [form, end] = kByEvent.equal_range(draft.name()); form != end; ++form) {
    const RE2& expression = *form->second;
    if (!expression.Match({body.data(), body.size()}, 0, body.size(), RE2::ANCHOR_BOTH, groups.data(),
                          expression.NumberOfCapturingGroups() + 1))
      continue;
    for (const auto& [index, name] : expression.CapturingGroupNames()) {
      const re2::StringPiece group = groups.at(static_cast<size_t>(index));
      if (group.data() != nullptr) add_printed_field(draft, name, {group.data(), group.size()});
    }
    return true;
  }
  return false;
}

// The length of the key that starts `text`, if `sign` follows it; else 0.
size_t key_length(std::string_view text, std::string_view sign) {
  size_t length = 0;
  while (length < text.size() &&
         (std::isalnum(static_cast<uint8_t>(text[length])) != 0 || text[length] == '_'))
    ++length;
  return text.substr(length).starts_with(sign) && kDigits.find(text.front()) == std::string_view::npos
             ? length
             : 0;
}

// A value goes on to the next key, so it may hold blanks, as a thread's name does.
void add_pairs(Draft& draft, std::string_view body, std::string_view sign) {
  std::string_view key;
  size_t start = 0;
  const auto add_until = [&](size_t end) {
    std::string_view value = without_blanks(body.substr(start, end - start));
    for (const std::string_view tail : {" ==>", " [ns]", ","}) {
      if (value.ends_with(tail)) value.remove_suffix(tail.size());
    }
    if (!key.empty() || !value.empty()) add_printed_field(draft, key.empty() ? "text" : key, value);
  };
  for (size_t at = 0; at < body.size(); ++at) {
    if (at > 0 && body[at - 1] != ' ') continue;
    // Some pairs stand in brackets.
    const size_t bracket = body[at] == '[' && at + 1 < body.size() ? 1 : 0;
    const size_t length = key_length(body.substr(at + bracket), sign);
    if (length == 0) continue;
    add_until(std::max(at, start));
    key = body.substr(at + bracket, length);
    start = at + bracket + length + sign.size();
    at = start - 1;
    const size_t close = bracket != 0 ? body.substr(start, kLongestHead).find(']') : std::string_view::npos;
    if (close == std::string_view::npos) continue;
    add_until(start + close);
    key = {};
    at = start + close;
    start = at + 1;
  }
  add_until(body.size());
}

}  // namespace

std::string_view without_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::string_view take_last_word(std::string_view& text) {
  const std::string_view word = text.substr(text.find_last_of(" \t") + 1);
  text = without_blanks(text.substr(0, text.size() - word.size()));
  return word;
}

bool find_time(std::string_view line, const std::function<bool(const TimedLine&)>& accept) {
  const std::string_view head = line.substr(0, kLongestHead);
  for (size_t colon = 0; (colon = head.find(':', colon + 1)) != std::string_view::npos;) {
    // In the latency format, a sign for the delay that follows stands between "us" and the colon.
    const bool in_micros = colon > 3 && head.substr(colon - 3, 2) == "us";
    std::string_view before = head.substr(0, in_micros ? colon - 3 : colon);
    const std::string_view number = take_last_word(before);
    if (number.empty() || number.find_first_not_of("0123456789.") != std::string_view::npos) continue;
    const size_t point = number.find('.');
    const bool in_ticks = !in_micros && point == std::string_view::npos;
    const auto time = parse_scaled(number, in_ticks ? 0 : in_micros ? 3 : 9);
    Nanos step = in_ticks ? 0ns : in_micros ? 1us : 1s;
    for (size_t digit = std::min(point, number.size()) + 1; digit < number.size(); ++digit) step /= 10;
    if (time && accept({before, without_blanks(line.substr(colon + 1)), Stamp{*time}, step > 1ns ? step : 0ns,
                        in_ticks}))
      return true;
  }
  return false;
}

void start_printed_event(Draft& draft, std::string_view category, std::string_view name,
                         std::string_view body) {
  draft.start(category, name, EventKind::kInstant);
  if (add_by_form(draft, body)) return;
  if (category == "syscalls" && name.starts_with("sys_exit_") && add_printed_number(draft, "ret", body))
    return;
  const bool has_colons = category == "syscalls" && !body.empty() && key_length(body, ": ") > 0;
  add_pairs(draft, body, has_colons ? ": " : "=");
}

void PrintedStack::add(std::string_view function) {
  full_ |= text_.size() + kFrameSeparator.size() + function.size() > kMaxStringBytes;
  if (!full_) text_.append(text_.empty() ? "" : kFrameSeparator).append(function);
}

void PrintedStack::move_to(Draft& draft) {
  if (!text_.empty()) draft.add_text("stack", text_);
  if (std::exchange(full_, false)) draft.note_cut();
  text_.clear();
}

}  // namespace hvtrace::import
