#include "record/patterns.hpp"

#include <fnmatch.h>

namespace hvtrace {
namespace {

bool glob(const std::string& pattern, const std::string& text) {
  return pattern == text || ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

}  // namespace

Pattern::Pattern(std::string_view written) : text(written), excludes(written.starts_with('!')) {
  if (excludes) written.remove_prefix(1);
  if (const size_t slash = written.find('/'); slash < written.find(':')) {
    machine = written.substr(0, slash);
    written.remove_prefix(slash + 1);
  }
  event = written;
}

bool Pattern::covers_machine(const std::string& name) const { return machine.empty() || glob(machine, name); }

bool Pattern::matches(const std::string& category, const std::string& name) const {
  if (event.find(':') != std::string::npos) return glob(event, category + ":" + name);
  return glob(event, category) || glob(event, name);
}

EventFilter::EventFilter(const std::vector<std::string>& patterns)
    : patterns_(patterns.begin(), patterns.end()) {}

std::vector<std::string> EventFilter::for_machine(const std::vector<std::string>& patterns,
                                                  const std::string& machine, const char* otherwise) {
  std::vector<std::string> kept;
  bool includes = false;
  for (const std::string& text : patterns) {
    const Pattern pattern(text);
    includes |= !pattern.excludes;
    if (pattern.covers_machine(machine)) kept.push_back(text);
  }
  if (!includes) kept.emplace_back(otherwise);
  return kept;
}

bool EventFilter::passes(const std::string& category, const std::string& name, bool in_default) const {
  bool included = false;
  for (const Pattern& pattern : patterns_) {
    if (!(pattern.is_default() ? in_default : pattern.matches(category, name))) continue;
    if (pattern.excludes) return false;
    included = true;
  }
  return included;
}

}  // namespace hvtrace
