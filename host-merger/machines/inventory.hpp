// A collector's answer to List.
#pragma once

#include "wire/messages.hpp"

namespace hvtrace {

struct Inventory {
  // A kernel's tracepoints take about 200 KiB.
  static constexpr size_t kMaxBytes = size_t{16} << 20;

  void take(wire::Report& report) {
    complete |= std::holds_alternative<wire::Listed>(report);
    auto* listing = std::get_if<wire::Listing>(&report);
    if (listing == nullptr || complete || bytes > kMaxBytes) return;
    bytes += sizeof *listing + listing->source.size() + listing->problem.size();
    for (const std::string& event : listing->events) bytes += sizeof event + event.size();
    sources.push_back(std::move(*listing));
  }

  std::vector<wire::Listing> sources;
  size_t bytes = 0;
  bool complete = false;
};

}  // namespace hvtrace
