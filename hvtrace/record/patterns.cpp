#include "record/patterns.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace hvtrace {
namespace {

bool glob(const std::string& pattern, const std::string& text) {
  return pattern == text || ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

// Whether, of the patterns that match, one includes and none excludes.
template <class Matches>
bool admits(const std::vector<Pattern>& patterns, Matches matches) {
  bool included = false;
  for (const Pattern& pattern : patterns) {
    if (!matches(pattern)) continue;
    if (pattern.excludes) return false;
    included = true;
  }
  return included;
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

EventFilter::EventFilter(const std::vector<std::string>& patterns) : lists_(1) {
  for (const std::string& text : patterns) {
    if (text == kOr || text == kOrPrograms) {
      lists_.push_back({text == kOr});
    } else {
      lists_.back().patterns.emplace_back(text);
    }
  }
}

std::vector<std::string> EventFilter::for_machine(const std::vector<std::string>& patterns,
                                                  const std::string& machine, const char* otherwise) {
  if (patterns.empty()) return {otherwise};
  const EventFilter whole(patterns);
  std::vector<std::string> kept;
  for (const List& list : whole.lists_) {
    if (&list != &whole.lists_.front()) kept.emplace_back(list.for_kernel ? kOr : kOrPrograms);
    bool includes = false;
    bool includes_here = false;
    for (const Pattern& pattern : list.patterns) {
      includes |= !pattern.excludes;
      if (!pattern.covers_machine(machine)) continue;
      includes_here |= !pattern.excludes;
      kept.push_back(pattern.text);
    }
    if (includes && !includes_here) kept.emplace_back("!*");
    if (!includes_here && !list.patterns.empty()) kept.emplace_back(otherwise);
  }
  return kept;
}

bool EventFilter::passes(const std::string& category, const std::string& name, bool in_default) const {
  const auto matches = [&](const Pattern& pattern) {
    return pattern.is_default() ? in_default : pattern.matches(category, name);
  };
  return std::any_of(lists_.begin(), lists_.end(),
                     [&](const List& list) { return admits(list.patterns, matches); });
}

bool EventFilter::passes_nothing() const {
  const auto counts = [](const Pattern& pattern) {
    return !pattern.excludes || pattern.event == "*" || pattern.event == "*:*";
  };
  return std::none_of(lists_.begin(), lists_.end(),
                      [&](const List& list) { return admits(list.patterns, counts); });
}

EventFilter EventFilter::for_kernel() const {
  EventFilter kernel = *this;
  std::erase_if(kernel.lists_, [](const List& list) { return !list.for_kernel; });
  return kernel;
}

std::vector<Pattern> EventFilter::patterns() const {
  std::vector<Pattern> all;
  for (const List& list : lists_) all.insert(all.end(), list.patterns.begin(), list.patterns.end());
  return all;
}

}  // namespace hvtrace
