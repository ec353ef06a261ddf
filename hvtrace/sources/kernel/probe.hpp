// A kprobe, or a uprobe at one or more sites. The kernel has one list of them for all instances, so each gets
// a group of its own, which is named after the process that made it.
#pragma once

#include "sources/kernel/probe_spec.hpp"

namespace hvtrace {

class Probe {
 public:
  // It is not enabled anywhere yet. Throws Error.
  Probe(const std::string& tracefs, ProbeSpec spec);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  // No instance has it enabled any more.
  ~Probe();

  const ProbeSpec& spec() const { return spec_; }
  // Its "group:name" in tracefs.
  std::string tracepoint() const { return group_ + ":" + spec_.name; }
  // Of a harm that it can do. Usually empty.
  const std::string& warning() const { return warning_; }

 private:
  void remove() const;

  ProbeSpec spec_;
  std::string list_;
  std::string group_;
  std::string warning_;
};

// Removes the probes of hvtrace processes that were killed. Their instances must be gone.
void remove_orphaned_probes(const std::string& tracefs);

}  // namespace hvtrace
