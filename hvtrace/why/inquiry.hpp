// Walks the chosen subjects, reading only their windows of the trace.
#pragma once

#include "why/account.hpp"
#include "why/census.hpp"

namespace hvtrace::why {

struct Walked {
  Subject subject;
  Account account;
  NamedThread thread{};
};

// `most_steps` is for each path, and 0 keeps none.
std::vector<Walked> to_be_walked(std::vector<Subject> subjects, size_t most_steps);

// Memory is bounded however long a subject is: a long one is read in pieces, from its end to its start, since
// it is the end of a sleep that says what the sleep was for.
void walk_lists(const Trace& trace, const Overview& overview,
                std::initializer_list<std::vector<Walked>*> lists);

}  // namespace hvtrace::why
