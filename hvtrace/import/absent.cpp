// Stands in for the importers whose libraries this build lacks.
#include "base/installation.hpp"
#include "import/importers.hpp"

namespace hvtrace::import {

#ifdef HVTRACE_WITHOUT_BABELTRACE
void import_ctf(Stage& /*stage*/) { throw_built_without("CTF", "libbabeltrace2-dev"); }
#endif

#ifdef HVTRACE_WITHOUT_TRACECMD
void import_trace_dat(Stage& /*stage*/) {
  throw_built_without("trace.dat", "libtracecmd-dev libtracefs-dev");
}
#endif

#ifdef HVTRACE_WITHOUT_RAPIDJSON
void import_json_lines(ByteStream& /*bytes*/, Stage& /*stage*/) {
  throw_built_without("JSON", "rapidjson-dev");
}
void import_chrome(ByteStream& bytes, Stage& stage) { import_json_lines(bytes, stage); }
#endif

}  // namespace hvtrace::import
