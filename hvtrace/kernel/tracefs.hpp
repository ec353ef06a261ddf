// The kernel's tracing file system.
#pragma once

#include <string>
#include <vector>

#include "base/handles.hpp"

namespace hvtrace {

// Where tracefs is, mounting it if need be. Throws Error if it cannot be used.
std::string find_tracefs();

// Every tracepoint, as "subsystem:name".
std::vector<std::string> available_tracepoints(const std::string& tracefs);

// A tracefs folder with buffers of its own: an instance, or the top level.
class TraceBuffers {
 public:
  explicit TraceBuffers(std::string path) : path_(std::move(path)) {}

  // File names are relative to the folder. All throw Error.
  void set(const std::string& file, std::string_view value) const;
  std::string get(const std::string& file) const;
  Fd open(const std::string& file) const;
  std::vector<uint32_t> cpus() const;

 protected:
  std::string path_;
};

// A private instance, so that nothing outside it changes.
class TracefsInstance : public TraceBuffers {
 public:
  // First removes the instances of hvtrace processes that were killed. The new one is not tracing.
  explicit TracefsInstance(const std::string& tracefs);
  TracefsInstance(const TracefsInstance&) = delete;
  TracefsInstance& operator=(const TracefsInstance&) = delete;
  // Every descriptor from open() must be closed by now.
  ~TracefsInstance();

 private:
  Fd in_use_;  // The kernel refuses to remove an instance that has an open file.
};

// Removes the instances of hvtrace processes that were killed.
void remove_orphaned_instances(const std::string& tracefs);

}  // namespace hvtrace
