// One planting of an incident: its trace, the truth about it, and whether `hvtrace why` finds that truth.
#pragma once

#include <optional>

#include "support/programs.hpp"

namespace hvtrace::test {

// What one of the answer's causes must say. Texts must be held in the answer's, and empty ones always are.
struct TrueCause {
  std::string kind;
  std::string culprit{};
  std::string machine{};
  std::string function{};  // Its costliest.
  Pid via = kNoPid;
};

struct Truth {
  Words options{};                  // For `hvtrace why FILE`.
  std::vector<TrueCause> causes{};  // These must be the first ones, in any order.
  Nanos delay{};                    // What the first added to each slow slice; 0 if that is not known.
  Words innocent{};                 // Names that must not be accused.
  std::string verdict{};            // Words that it must hold.
  bool has_baseline = false;
  std::string printed{};  // What `why` printed, if it made the recording by itself.
  std::string failure{};  // Why the incident could not be planted or recorded.
};

// In the trace of the incident kvm_halt_polling, KVM polls for at least this long.
inline constexpr Nanos kLeastHaltPolling = 500ms;

struct Judgement {
  std::string mistakes;           // Empty if the answer is right.
  std::optional<double> error{};  // Of the first cause's time, as a share of the planted delay.
};

// The files NAME.hvt and NAME.json in a folder. Repeats after the first are NAME.2 and so on.
class Trial {
 public:
  Trial(const std::string& folder, const std::string& incident, int repeat = 1);

  std::string trace() const { return stem_ + ".hvt"; }
  // Where a good trace goes, for --baseline.
  std::string baseline() const { return stem_ + ".good.hvt"; }
  bool is_planted() const;
  void remove() const;
  void save(const Truth& truth) const;
  // Throws Error if it was not planted, or if that failed.
  Truth truth() const;
  // What a user would run to have it explained.
  Words why_command() const;
  // Throws Error as `truth` does.
  Judgement judge() const;

 private:
  std::string stem_;
};

// The program under test: this build's, or the one that HVTRACE_INCIDENT_PROGRAM names.
std::string incident_hvtrace();

}  // namespace hvtrace::test
