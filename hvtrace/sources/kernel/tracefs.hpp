// The kernel's tracing file system.
#pragma once

#include <string>
#include <vector>

#include "base/handles.hpp"

namespace hvtrace {

// Where tracefs is, mounting it if need be. Throws Error if it cannot be used.
std::string find_tracefs();

// Starts the subsystem of each probe that any hvtrace has added.
inline constexpr std::string_view kProbeGroupPrefix = "hvtrace_";

// "sched:sched_switch" is in "events/sched/sched_switch".
std::string folder_of_tracepoint(const std::string& name);

// Every tracepoint but those probes, as "subsystem:name". Sorted.
std::vector<std::string> available_tracepoints(const std::string& tracefs);

// A tracefs folder with buffers of its own: an instance, or the top level.
class TraceBuffers {
 public:
  explicit TraceBuffers(std::string path) : path_(std::move(path)) {}

  // File names are relative to the folder. All throw Error.
  void set(const std::string& file, std::string_view value) const;
  void append(const std::string& file, std::string_view value) const;
  std::string get(const std::string& file) const;
  Fd open(const std::string& file) const;
  // All that are possible. One gets its buffer when it first is online.
  std::vector<uint32_t> cpus() const;
  const std::string& path() const { return path_; }

 protected:
  std::string path_;
};

// A private instance, so that nothing outside it changes.
class TracefsInstance : public TraceBuffers {
 public:
  // It is not tracing. Throws Error, as it does in any pid namespace but the first.
  explicit TracefsInstance(const std::string& tracefs);
  TracefsInstance(const TracefsInstance&) = delete;
  TracefsInstance& operator=(const TracefsInstance&) = delete;
  // Every descriptor from open() must be closed by now.
  ~TracefsInstance();

 private:
  Fd in_use_;  // The kernel refuses to remove an instance that has an open file.
};

// Truncating one of the kernel's lists would empty it. Leaves errno set on failure.
bool append_to_file(const std::string& path, std::string_view text);

// Whether `pid` is a number, and no process has it.
bool has_ended(std::string_view pid);

// Removes the instances of hvtrace processes that were killed.
void remove_orphaned_instances(const std::string& tracefs);

}  // namespace hvtrace
