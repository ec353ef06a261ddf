// What a host must be told before it can read a recording's records: the sources, their events and lanes, the
// threads' names and the stacks of samples.
#pragma once

#include <map>

#include "wire/messages.hpp"

namespace hvtrace::agent {

// It keeps those that still hold, for a host that takes the recording over.
class Introductions {
 public:
  // The part of a report that note() needs. Nothing for most reports.
  static std::optional<wire::Report> part_of(const wire::Report& report);

  // Takes those parts in the order of the link.
  void note(wire::Report part);
  // In an order that a host accepts.
  std::vector<wire::Report> all() const;

 private:
  struct Source {
    std::vector<wire::Report> definitions;
    std::map<uint16_t, wire::Layout> layouts;  // By type.
    std::optional<wire::ClockSamples> clock;   // The latest.
  };

  std::map<LocalSourceId, Source> sources_;
  std::map<Tid, ThreadName> threads_;
  std::vector<wire::Samples> stacks_;  // They have no samples.
};

}  // namespace hvtrace::agent
