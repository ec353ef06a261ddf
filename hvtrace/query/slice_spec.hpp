// The text of --slice: [MACHINE/]NAME=FORM [FIELD=VALUE]... docs/slices.md is its reference.
//
// Every form comes down to events that begin a slice and events that end it. A machine records those like any
// others, and SliceSink pairs them on the host.
#pragma once

#include <span>

#include "record/patterns.hpp"

namespace hvtrace::query {

// The field in which a slice's probes give their stack pointer.
inline constexpr std::string_view kFrameField = "__probe_frame";
// These are followed by a system call's name.
inline constexpr std::string_view kCallEntryPrefix = "sys_enter_";
inline constexpr std::string_view kCallExitPrefix = "sys_exit_";

struct SliceSpec {
  enum class Form : uint8_t { kUserFunction, kKernelFunction, kStaticProbes, kSystemCalls, kEvents };

  // The events at one end of the slice.
  struct Edge {
    std::vector<Pattern> events;   // Each with its machine, unless it is for all.
    std::vector<std::string> key;  // The fields in which both ends must agree. Empty if the thread must.
  };
  // The slice's field `name` is an event's field `from`.
  struct Choice {
    std::string name;
    std::string from;
  };
  // A probe that must be placed for it.
  struct Probe {
    std::string written;  // In the user's words, for messages.
    std::string text;     // As for --probe.
  };

  std::string text;
  std::string machine;  // Empty for all.
  std::string name;
  Form form = Form::kEvents;
  Edge begin;
  Edge end;
  std::vector<Choice> fields;  // Empty for all that the events have.
  std::vector<Probe> probes;
  bool nests = false;  // A begin inside an open slice never means that the end of that one was missed.
  bool crosses_machines = false;

  std::string event_name() const;
  bool has_key() const { return !begin.key.empty(); }
  bool is_function() const { return form == Form::kUserFunction || form == Form::kKernelFunction; }
};

// Both throw UsageError. The probes' own syntax is left to parse_probe(). The second leaves out repeats.
SliceSpec parse_slice(const std::string& text);
std::vector<SliceSpec> parse_slices(std::span<const std::string> texts);

}  // namespace hvtrace::query
