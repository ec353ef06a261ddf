#include "why/verdict.hpp"

#include <fmt/core.h>

#include "why/print.hpp"

namespace hvtrace::why {
namespace {

// A second cause with this share is worth a sentence of its own.
constexpr double kLargeShare = 0.2;

// Whether the culprit is a thread that the slice waited for, and not the slice's own.
bool is_another_thread(const Cause& cause) {
  return std::any_of(cause.via.begin(), cause.via.end(),
                     [&](const NamedThread& thread) { return thread.machine == cause.machine; });
}

std::string headline_of(const Cause& cause) {
  switch (cause.kind) {
    case Kind::kRunning:
      return is_another_thread(cause) ? "Another thread's work" : "Its own code";
    case Kind::kCpuWait:
      return "A busy CPU";
    case Kind::kPreempted:
      return "A busy host";
    case Kind::kQuota:
      return "A CPU quota";
    case Kind::kHypervisor:
      return "The hypervisor";
    case Kind::kDisk:
      return "The disk";
    case Kind::kNetwork:
      return "The network";
    case Kind::kMemory:
      return "Memory";
    case Kind::kDevice:
      return "A device";
    case Kind::kTimer:
      return is_another_thread(cause) ? "Another thread, or its lock" : "A sleep";
    case Kind::kPaused:
      return "A pause";
    case Kind::kUnknown:
      break;
  }
  return "Unknown";
}

}  // namespace

std::string clause_of(const Cause& cause) {
  if (cause.kind == Kind::kUnknown) return cause.detail;
  const bool is_thread = cause.kind == Kind::kRunning || cause.kind == Kind::kTimer;
  std::string text = cause.culprit;
  if (is_thread && !text.starts_with("VM ")) text += " on " + cause.machine;
  text += text.find(", running ") != std::string::npos ? ", " : " ";
  text += cause.detail;
  if (!cause.functions.empty() && cause.functions.front().share >= kLargeShare) {
    const FunctionTime& function = cause.functions.front();
    text += cause.kind == Kind::kRunning
                ? fmt::format(", {:.0f}% of the time in {}", 100 * function.share, function.name)
            : cause.kind == Kind::kTimer ? ", in " + function.name
                                         : "";
  }
  return text;
}

std::string verdict_on(std::span<const Mean::Ranked> causes, std::span<const Mean::Ranked> typical) {
  const Cause& first = causes.front().cause;
  std::string text = fmt::format("{}: {}.", headline_of(first), clause_of(first));
  const auto is_said = [&](const Cause& cause) { return text.find(clause_of(cause)) != std::string::npos; };
  if (causes.size() > 1 && causes[1].cause.share >= kLargeShare && causes[1].cause.kind != Kind::kUnknown) {
    text += fmt::format(" Also, {}.", clause_of(causes[1].cause));
  }
  for (const Mean::Ranked& usual : typical) {
    if (!usual.is_limit || usual.cause.share < kLargeShare || is_said(usual.cause)) continue;
    text += fmt::format(" Typical ones are slowed too: {}.", clause_of(usual.cause));
  }
  return text;
}

}  // namespace hvtrace::why
