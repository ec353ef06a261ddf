// Notes the programs that are turned away, and reports them as record/refusals.hpp describes.
#pragma once

#include <array>
#include <map>
#include <string>

#include "record/refusals.hpp"
#include "sources/programs/program_config.hpp"
#include "sources/source.hpp"

namespace hvtrace {

// A refusal that lasts is reported again and again, so that a later session, a ring and each rotated file
// have it too. It is also noted between recordings, since one may end before the program next tries.
class RefusalLog {
 public:
  // `config` says which programs are wanted at each moment.
  RefusalLog(SourceContext& context, const ProgramConfig& config) : context_(context), config_(config) {}

  // `pid` and `user` are kNoPid and kNoUid if it is not known who was turned away.
  void note(RefusalCause cause, Pid pid, Uid user, const std::string& detail = {});
  // The program got in after all.
  void forget(Pid pid);
  // Does nothing if the last report is recent, unless hurry() was called since.
  void report();
  void hurry() { next_report_ = {}; }
  // Forgets all but the programs that still try. A report does that too.
  void expire();

 private:
  struct Group {
    std::map<Pid, Nanos> last_refused;
    std::string detail;
  };

  bool is_wanted(Pid pid, Uid user) const;
  void report(RefusalCause cause, Uid user, const Group& group);

  SourceContext& context_;
  const ProgramConfig& config_;
  std::map<std::pair<RefusalCause, Uid>, Group> groups_;
  std::array<Nanos, kRefusals.size()> next_warning_{};
  Nanos next_report_{};
};

}  // namespace hvtrace
