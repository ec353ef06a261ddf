// Chooses what a question is about: slices if there are any, or a thread, or else the VMs' vCPUs.
#pragma once

#include "why/survey.hpp"

namespace hvtrace::why {

struct Choice {
  enum class Of : uint8_t { kNothing, kSlices, kThreads, kVcpus };

  Of of = Of::kNothing;
  std::vector<const SliceGroup*> groups{};  // That of the slowest slice first.
  std::vector<Subject> slowest{};
  std::vector<Subject> typical{};  // Those nearest to the median, for each name among the slowest.
  std::vector<Subject> quick{};    // Likewise, from the quickest tenth.
};

// Throws Error if the question names something that the trace lacks.
Choice choose_subjects(const Survey& survey, const Question& question);

}  // namespace hvtrace::why
