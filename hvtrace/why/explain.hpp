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

// One wait that needs no slice: a vCPU's for a CPU of its host, or a disk's request.
struct Wait {
  MachineId machine{};
  Nanos start{};
  Nanos duration{};
  std::optional<uint32_t> vcpu{};
  DiskId disk{};  // These two for a request.
  Tid submitter = kNoTid;
};

struct Question {
  std::vector<std::string> patterns{};  // Of the slices' names. With none, the likeliest name is taken.
  std::optional<query::Expression> where{};
  std::string thread{};  // [MACHINE/]TID or [MACHINE/]NAME: explain that thread, and no slices.
  Window window{};
  size_t slowest = 5;
  bool with_arguments = true;
  const Trace* baseline = nullptr;  // A good trace to compare with.
  size_t gaps_of_device = 3;        // How many of each one's longest idle gaps are explained.
  Nanos slowest_from = -kNever;     // Slices that ended earlier can only be typical ones.
  std::optional<Wait> wait{};       // Explain this, and no slices.
  std::optional<size_t> group{};    // Explain only these slices, by their place among the survey's groups.
};

inline constexpr size_t kMostSlowest = 100;

struct SliceAt {
  MachineId machine{};
  Tid tid = kNoTid;
  Nanos start{};
  Nanos duration{};
  uint64_t flow = 0;  // Of its begin.
};

class Survey;

// Throws Error if the question names slices or a thread that the trace lacks.
Explanation explain(const Trace& trace, const Question& question);
// The same, for a caller that has further use for the survey of that trace and question.
Explanation explain(const Trace& trace, const Question& question, const Survey& survey);

// Where the time of each of these slices went. A survey for any question serves.
std::vector<KindTimes> time_by_kind(const Trace& trace, const Survey& survey,
                                    std::span<const SliceAt> slices);

}  // namespace hvtrace::why
