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

// The patterns that apply to one machine, in lists. An event passes if, in any one list, a pattern includes
// it and none excludes it.
class EventFilter {
 public:
  // Among patterns, each starts another list. The second's is not for the kernel.
  static constexpr const char* kOr = "|";
  static constexpr const char* kOrPrograms = "|programs";

  // Passes nothing.
  EventFilter() = default;
  explicit EventFilter(const std::vector<std::string>& patterns);

  // What `machine` must follow of a user's patterns. If a list only excludes, it excludes from `otherwise`,
  // which also stands for no patterns at all. Applying it twice changes nothing.
  static std::vector<std::string> for_machine(const std::vector<std::string>& patterns,
                                              const std::string& machine, const char* otherwise = "default");

  // `in_default`: whether the event belongs to the set named "default".
  bool passes(const std::string& category, const std::string& name, bool in_default) const;
  // Whether it is plain that no name can pass.
  bool passes_nothing() const;
  // Without the lists that are only for programs and devices.
  EventFilter for_kernel() const;
  // Of all lists.
  std::vector<Pattern> patterns() const;

 private:
  struct List {
    bool for_kernel = true;
    std::vector<Pattern> patterns{};
  };

  std::vector<List> lists_;
};

}  // namespace hvtrace
