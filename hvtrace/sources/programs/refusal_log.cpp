#include "sources/programs/refusal_log.hpp"

#include "base/machine_clock.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kRefusalReportPeriod = 500ms;
// A program that has not tried again for this long has gone.
constexpr Nanos kRefusalLifetime = 2s;
constexpr Nanos kRefusalWarningPeriod = 60s;
// Further users share a group for each cause. A full group forgets its lowest pid, so its count is a minimum.
constexpr size_t kMaxRefusalGroups = 32;
constexpr size_t kMaxPidsOfGroup = 4096;

}  // namespace

bool RefusalLog::is_wanted(Pid pid, Uid user) const {
  return user == kNoUid ? config_.wants_any() : config_.wants(pid, user);
}

void RefusalLog::note(RefusalCause cause, Pid pid, Uid user, const std::string& detail) {
  if (!kRefusals[raw(cause)].lasts && !is_wanted(pid, user)) return;
  if (groups_.size() >= kMaxRefusalGroups && !groups_.contains({cause, user})) user = kNoUid;
  Group& group = groups_[{cause, user}];
  if (group.last_refused.size() == kMaxPidsOfGroup && !group.last_refused.contains(pid))
    group.last_refused.erase(group.last_refused.begin());
  group.last_refused[pid] = absolute_now();
  group.detail = detail;
}

void RefusalLog::forget(Pid pid) {
  for (auto& [key, group] : groups_) {
    if (kRefusals[raw(key.first)].lasts) group.last_refused.erase(pid);
  }
}

void RefusalLog::expire() {
  const Nanos oldest = absolute_now() - kRefusalLifetime;
  for (auto& [key, group] : groups_) {
    const bool lasts = kRefusals[raw(key.first)].lasts;
    std::erase_if(group.last_refused, [&](const auto& one) { return !lasts || one.second < oldest; });
  }
  std::erase_if(groups_, [](const auto& entry) { return entry.second.last_refused.empty(); });
}

void RefusalLog::report(RefusalCause cause, Uid user, const Group& group) {
  uint64_t count = 0;
  Pid example = kNoPid;
  for (const auto& [pid, when] : group.last_refused) {
    if (!is_wanted(pid, user)) continue;
    ++count;
    example = pid;
  }
  if (count == 0) return;
  const Refusal& refusal = kRefusals[raw(cause)];
  const std::string process = "process " + std::to_string(raw(example));
  const std::string who =
      example == kNoPid ? "some programs were"
      : count == 1      ? process + " was"
                        : "at least " + format_count(count) + " programs, such as " + process + ", were";
  const std::string reason =
      who + " turned away: " + (group.detail.empty() ? std::string(refusal.explanation) : group.detail);
  const LocalSourceId id = context_.next_id();
  context_.report(
      wire::SourceAdded{id, std::string(refusal.source_name), SourceRole::kProcess, kNoPid, {}, user});
  context_.report(wire::SourceEnded{id, Ending::kExpelled, reason});

  // One with a detail has had its warning.
  if (!group.detail.empty() || absolute_now() < next_warning_[raw(cause)]) return;
  next_warning_[raw(cause)] = absolute_now() + kRefusalWarningPeriod;
  context_.report(wire::Warning{reason});
}

void RefusalLog::report() {
  const Nanos now = absolute_now();
  if (groups_.empty() || now < next_report_) return;
  next_report_ = now + kRefusalReportPeriod;
  for (const auto& [key, group] : groups_) report(key.first, key.second, group);
  expire();
}

}  // namespace hvtrace
