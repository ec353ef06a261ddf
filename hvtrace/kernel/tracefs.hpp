// A private tracefs instance. Nothing outside it is changed.
#pragma once

#include <string>
#include <vector>

#include "base/handles.hpp"

namespace hvtrace {

// Where tracefs is, mounting it if need be. Throws Error if it cannot be used.
std::string find_tracefs();

// Every tracepoint, as "subsystem:name".
std::vector<std::string> available_tracepoints(const std::string& tracefs);

class TracefsInstance {
 public:
  // First removes the instances of hvtrace processes that were killed. The new one is not tracing.
  explicit TracefsInstance(const std::string& tracefs);
  TracefsInstance(const TracefsInstance&) = delete;
  TracefsInstance& operator=(const TracefsInstance&) = delete;
  // Every descriptor from open() must be closed by now.
  ~TracefsInstance();

  // File names are relative to the instance. All throw Error.
  void set(const std::string& file, std::string_view value) const;
  std::string get(const std::string& file) const;
  Fd open(const std::string& file) const;
  std::vector<uint32_t> cpus() const;

 private:
  std::string path_;
  Fd in_use_;  // The kernel refuses to remove an instance that has an open file.
};

}  // namespace hvtrace
