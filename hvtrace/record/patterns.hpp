// Choosing events by name: globs over [machine/]category:name, where a leading ! excludes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hvtrace {

struct Pattern {
  // A glob without a colon stands for a whole category or for a name in any.
  explicit Pattern(std::string_view written);

  bool covers_machine(const std::string& name) const;
  bool matches(const std::string& category, const std::string& name) const;
  bool is_default() const { return event == "default"; }

  std::string text;
  bool excludes = false;
  std::string machine;  // Empty for all.
  std::string event;
};

// The patterns that apply to one machine. An event passes if one includes it and none excludes it.
class EventFilter {
 public:
  // Passes nothing.
  EventFilter() = default;
  explicit EventFilter(const std::vector<std::string>& patterns);

  // What `machine` must follow of a user's patterns. If they only exclude, they exclude from `otherwise`.
  static std::vector<std::string> for_machine(const std::vector<std::string>& patterns,
                                              const std::string& machine, const char* otherwise = "default");

  // `in_default`: whether the event belongs to the set named "default".
  bool passes(const std::string& category, const std::string& name, bool in_default) const;
  const std::vector<Pattern>& patterns() const { return patterns_; }

 private:
  std::vector<Pattern> patterns_;
};

}  // namespace hvtrace
