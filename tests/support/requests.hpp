// Follows the demo's requests through a trace.
#pragma once

#include "support/trace.hpp"

namespace hvtrace::test {

// The order that each must keep: request begins, serve begins, kernel starts, kernel ends, serve ends,
// request ends.
struct RequestOrder {
  size_t complete = 0;  // All six were found.
  size_t within_bounds = 0;
  size_t strictly = 0;  // With no allowance.
  Nanos median_guest_bound{};
};

RequestOrder check_requests(const Trace& trace);

// The rows of a query, without the heading; with no query, what Perfetto has to complain of.
std::string ask_perfetto(const std::string& path, const std::string& query = {});

}  // namespace hvtrace::test
