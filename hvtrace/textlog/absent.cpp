// Stands in for line_parser.cpp in a build without RE2. No LineParser can be made.
#include "base/installation.hpp"
#include "textlog/line_parser.hpp"

namespace hvtrace::textlog {

struct LineParser::Pattern {};

LineParser::LineParser(const std::string& /*pattern*/, TimeRules /*rules*/) {
  throw_built_without("text logs", "libre2-dev");
}
LineParser::LineParser(LineParser&&) noexcept = default;
LineParser& LineParser::operator=(LineParser&&) noexcept = default;
LineParser::~LineParser() = default;

const LogLine* LineParser::parse(std::string_view /*line*/) { return nullptr; }

}  // namespace hvtrace::textlog
