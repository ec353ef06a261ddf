#include "sources/kernel/stack_names.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr uint64_t kPageBytes = 4096;

bool is_tracer(std::string_view name) {
  constexpr std::array kPrefixes{
      "ftrace_trampoline", "trace_event_", "do_trace_event_", "__traceiter_", "event_trigger", "stacktrace_",
      "__trace_stack", "kprobe_", "kretprobe_", "ftrace_syscall_", "ftrace_ops_",
      // On arm64 a probe is a breakpoint, and these take its exception.
      "call_break_hook", "brk_handler", "do_debug_exception", "el1_dbg", "el1h_64_sync"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(),
                     [&](std::string_view prefix) { return name.starts_with(prefix); });
}

}  // namespace

StackNames::StackNames(std::string_view symbols) {
  for (const std::string_view line : split(symbols, "\n")) {
    // As in "ffffffff81000000 T name\t[module]".
    const size_t space = line.find(' ');
    if (space == std::string_view::npos || line.size() < space + 4) continue;
    const size_t tab = std::min(line.find('\t'), line.size());
    const uint64_t address = parse_integer<uint64_t>(line.substr(0, space), 16).value_or(0);
    const std::string_view name = line.substr(space + 3, tab - space - 3);
    const bool is_code = std::string_view("tTwW").find(line[space + 1]) != std::string_view::npos;
    if (address == 0 || !is_code || name.starts_with("__pfx_")) continue;
    functions_.push_back({address, std::hash<std::string_view>{}(line.substr(tab)),
                          static_cast<uint32_t>(names_.size()), static_cast<uint32_t>(name.size())});
    names_ += name;
  }
  std::stable_sort(functions_.begin(), functions_.end(),
                   [](const Function& a, const Function& b) { return a.address < b.address; });
}

std::string_view StackNames::name_at(uint64_t address) const {
  const auto next = std::upper_bound(functions_.begin(), functions_.end(), address,
                                     [](uint64_t at, const Function& other) { return at < other.address; });
  if (next == functions_.begin()) return {};
  const Function& function = *(next - 1);
  // The pages between two modules may hold code that was made later.
  const bool is_last = next == functions_.end() || next->module != function.module;
  if (is_last && address / kPageBytes != function.address / kPageBytes) return {};
  return std::string_view(names_).substr(function.name_start, function.name_size);
}

std::string StackNames::describe(std::span<const uint64_t> addresses) const {
  std::string text;
  for (const uint64_t address : addresses) {
    const std::string_view name = name_at(address);
    // A probe is called from a trampoline, which has no name yet.
    if (text.empty() && !empty() && (name.empty() || is_tracer(name))) continue;
    if (!text.empty()) text += " < ";
    text += name;
    if (!name.empty()) continue;
    std::array<char, 16> digits{};
    text.append("0x").append(digits.data(), std::to_chars(digits.begin(), digits.end(), address, 16).ptr);
  }
  return text;
}

}  // namespace hvtrace
