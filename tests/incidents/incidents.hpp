// The incidents. Each plants its cause while it records, and says what is true of the trace.
#pragma once

#include "incidents/site.hpp"
#include "incidents/trial.hpp"

namespace hvtrace::test {

// It leaves the site as it was, but for db1's load. Throws Error.
using Incident = Truth (*)(Site&, const Trial&);

// Throws Error if there is none of that name.
Incident incident_named(const std::string& name);

}  // namespace hvtrace::test
