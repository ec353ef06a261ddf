// Buffers in tracefs that are told how things should be, and write only what differs.
#pragma once

#include <list>
#include <map>

#include "base/units.hpp"
#include "sources/kernel/tracefs.hpp"

namespace hvtrace {

// The kernel stops an instance while it resizes any of its buffers, and does not count what it misses. So
// sizes are fixed, and CPUs that are wanted later get a further instance with the same settings.
//
// All methods throw Error.
class EventBuffers {
 public:
  struct Setting {
    bool enabled = false;
    bool stack = false;
    std::string filter{};  // Empty for none.
  };
  using Settings = std::map<std::string, Setting>;  // By "subsystem:name".
  struct Part : TracefsInstance {
    Part(const std::string& tracefs, std::vector<uint32_t> chosen, size_t size);
    void limit_processes(const std::vector<Pid>& wanted);
    void change(const std::string& tracepoint, const Setting& wanted);
    void share_filter(const std::string& subsystem, const Settings& wanted);
    Setting& setting_of(const std::string& tracepoint);

    std::vector<uint32_t> own_cpus;  // The others have next to nothing.
    size_t asked_bytes;
    size_t bytes;          // Less than that where memory is short.
    bool limited = false;  // By a list of threads.
    Settings settings;
    std::map<std::string, std::string> shared_filters;  // What a subsystem's other tracepoints have.
  };

  // Gives a buffer to each of these CPUs that has none. It is not tracing, and nothing is enabled in it.
  void cover(const std::string& tracefs, const std::vector<uint32_t>& cpus, size_t bytes);
  const std::list<Part>& parts() const { return parts_; }

  void limit_cpus(const std::vector<uint32_t>& cpus);
  // These processes' threads pass, and all that they start from now on; others may. Empty for all.
  void limit_processes(const std::vector<Pid>& processes);
  // Of the tracepoint "subsystem:name".
  void change(const std::string& tracepoint, const Setting& wanted);
  // Replacing a filter waits for an RCU grace period, and so does replacing all of a subsystem's at once.
  // This does the latter where that is right and quicker, and leaves the rest to change(). `wanted` has every
  // tracepoint that is to be enabled. It does not throw.
  void share_filters(const Settings& wanted);
  void set_tracing(bool on);

 private:
  std::list<Part> parts_;
};

}  // namespace hvtrace
