// What can be said of a condition before all that it asks about is known.
#pragma once

#include "query/expression.hpp"

namespace hvtrace::query {

// Whether the condition is sure to hold for the slice that `begin` opens, however it ends, once it has
// lasted this long. `dur > 5ms` can be; `dur < 5ms` and a term on the end's arguments cannot.
bool is_sure_to_hold(const Expression& condition, const Subject& begin, Nanos lasted);

// Records that a recording may come to have.
struct Prospect {
  std::string name;     // Empty for those that the condition does not name, and that hvtrace does not make.
  std::string machine;  // A glob. Empty for any.
  bool lasts = true;    // Whether they may have a duration.
  std::optional<std::vector<std::string>> fields{};  // Where they are known.
};

// The texts that the condition compares a property with, by == or !=.
std::vector<std::string> texts_compared_with(const Expression& condition, Property::Key key);

// False only if the condition fails for every such record. The machines in `absent` are not recorded.
bool may_hold(const Expression& condition, const Prospect& prospect, const std::vector<std::string>& absent);

}  // namespace hvtrace::query
