// Stands in for the importers whose libraries this build lacks.
#include "base/installation.hpp"
#include "import/ftrace_text.hpp"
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
void import_chrome_within(ByteStream& bytes, Stage& stage) { import_json_lines(bytes, stage); }
#endif

#ifdef HVTRACE_WITHOUT_CSV
void import_csv(ByteStream& /*bytes*/, Stage& /*stage*/) {
  throw_built_without("CSV", "libcsv-dev rapidjson-dev");
}
#endif

#ifdef HVTRACE_WITHOUT_RE2
class FtraceText::Reader {};
FtraceText::FtraceText(Stage& /*stage*/) { throw_built_without("the text of ftrace", "libre2-dev"); }
FtraceText::~FtraceText() = default;
void FtraceText::add_line(std::string_view /*line*/, uint64_t /*number*/) {}
void FtraceText::finish() {}
bool is_ftrace_line(std::string_view /*line*/) { return false; }
bool is_perf_script_line(std::string_view /*line*/) { return false; }
void import_perf_script(ByteStream& /*bytes*/, Stage& /*stage*/) {
  throw_built_without("the text of perf", "libre2-dev");
}
#endif

}  // namespace hvtrace::import
