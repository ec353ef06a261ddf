// Where one slice's time went: its path, and the sums by cause.
#pragma once

#include <map>
#include <span>
#include <tuple>

#include "why/explanation.hpp"

namespace hvtrace::why {

// Who or what an instant is put down to.
struct Blame {
  Kind kind = Kind::kUnknown;
  std::string machine{};
  std::string group{};     // The culprit, as an operator would count it: "VM web2", "postgres".
  std::string member{};    // Narrows that down, and follows it in text: ", running ffmpeg", " 799".
  std::string detail{};    // Continues a sentence that starts with the culprit.
  bool is_limit = false;   // Somebody has set it, and can raise it.
  bool ambiguous = false;  // Several requests were in flight, so the host's work may have been for another.
};

struct CauseKey {
  Kind kind;
  std::string machine;
  std::string group;

  auto operator<=>(const CauseKey&) const = default;
};

struct Tally {
  using ThreadKey = std::tuple<std::string, Tid, Pid, std::string>;
  struct Waited {
    Nanos time{};
    uint32_t depth = 0;
  };

  void add(const Tally& other);

  Nanos time{};
  Nanos inferred{};
  Nanos ambiguous{};
  bool is_limit = false;
  std::map<std::string, Nanos> members;
  std::map<std::string, Nanos> details;
  std::map<ThreadKey, Waited> via;
  std::map<std::string, Nanos> functions;
};

using Tallies = std::map<CauseKey, Tally>;
using StackTimes = std::map<std::vector<std::string>, Nanos>;

class Account {
 public:
  // With more steps than this, the shortest are joined to their neighbours. The sums stay exact.
  explicit Account(size_t most_steps) : most_steps_(most_steps) {}

  // Steps may come in any order.
  void add(Step step, const Blame& blame, bool asleep);
  // `frames` are the innermost first. It is passed over unless a step has been put down to `blame`.
  void add_stack(const Blame& blame, const NamedThread& thread, const std::string& function,
                 std::span<const std::string> frames, Nanos time);
  std::vector<Step> take_path();
  // The slice waited for a read on this machine while its memory was being reclaimed.
  void note_read_under_reclaim(const std::string& machine) { read_under_reclaim_ = machine; }

  const Tallies& tallies() const { return tallies_; }
  const StackTimes& stacks() const { return stacks_; }
  const KindTimes& by_kind() const { return by_kind_; }
  const std::string& read_under_reclaim() const { return read_under_reclaim_; }
  bool shortened() const { return shortest_ > 0ns; }

 private:
  void join_steps();

  size_t most_steps_;
  Nanos shortest_{};  // Shorter steps have been joined to others.
  std::vector<Step> steps_;
  Tallies tallies_;
  StackTimes stacks_;
  KindTimes by_kind_;
  std::string read_under_reclaim_;
};

}  // namespace hvtrace::why
