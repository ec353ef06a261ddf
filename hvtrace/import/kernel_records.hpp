// Stages the kernel's events from formats that have no tracepoint formats, spelt as a recording spells them.
#pragma once

#include "import/stage.hpp"
#include "record/facts.hpp"

namespace hvtrace::import {

// For formats that give only an event's name. "ftrace" if it is not known.
std::string_view subsystem_of(std::string_view event);

// Adds a field with its symbols, if it is one of those that have some: a task state, which a kernel of
// `release` reported, a softirq's number, or a wake-up's context. False for any other.
bool add_symbolic_number(Draft& draft, std::string_view name, uint64_t value, std::string_view release);

bool is_wake_up(const Draft& draft);
void add_wake_context(Draft& draft, WakeContext context);
// Adds `exit_reason`, by its name where `isa` says whose processor it was.
void add_exit_reason(Draft& draft, uint64_t reason, uint64_t isa);

// The lane of a CPU of the machine's source "kernel", or "kernel INSTANCE".
LaneId cpu_lane(Stage& stage, MachineId machine, uint32_t cpu, std::string_view instance = {});

// Stages a kernel's record, and the names that it gives to threads. A switch belongs to the thread that
// leaves.
void add_kernel_record(Stage& stage, Staged record, const Draft& draft);

}  // namespace hvtrace::import
