// Finds out why slices were slow. docs/why.md has the rules.
#pragma once

#include <functional>
#include <optional>

#include "file/trace_file.hpp"
#include "query/expression.hpp"
#include "why/explanation.hpp"

namespace hvtrace::why {

// A trace that can be read more than once.
struct Trace {
  explicit Trace(TraceFile& file)
      : catalog(file.catalog()),
        end(file.last_time()),
        play([&file](Sink& sink, const Window& window) { file.replay(sink, window); }) {}

  Catalog catalog;
  Nanos end;
  std::function<void(Sink&, const Window&)> play;
};

struct Question {
  std::vector<std::string> patterns{};  // Of the slices' names. With none, the likeliest name is taken.
  std::optional<query::Expression> where{};
  std::string thread{};  // [MACHINE/]TID or [MACHINE/]NAME: explain that thread, and no slices.
  Window window{};
  size_t slowest = 5;
  bool with_arguments = true;
  const Explanation* baseline = nullptr;  // The answer to the same question about a good trace.
};

// Throws Error if the question names slices or a thread that the trace lacks.
Explanation explain(const Trace& trace, const Question& question);

}  // namespace hvtrace::why
