#include "collector/name_reaper.hpp"

#include <unistd.h>

namespace hvtrace {
namespace {

// For each name that comes: two visits withdraw one, and the third is for threads that live on.
constexpr size_t kVisitsForAName = 3;

bool is_gone(Tid tid) {
  return tid != Tid{0} && ::access(("/proc/" + std::to_string(raw(tid))).c_str(), F_OK) != 0;
}

}  // namespace

wire::ThreadNames NameReaper::observe(const wire::Report& report) {
  const auto* names = std::get_if<wire::ThreadNames>(&report);
  if (names == nullptr || (!names->threads.empty() && names->threads.front().withdrawn())) return {};
  for (const ThreadName& thread : names->threads) {
    if (found_gone_.insert_or_assign(thread.tid, false).second) queue_.push_back(thread.tid);
  }
  wire::ThreadNames withdrawn;
  for (size_t visits = kVisitsForAName * names->threads.size(); visits > 0 && queue_.size() > kept_;
       --visits) {
    const Tid tid = queue_.front();
    queue_.pop_front();
    if (found_gone_[tid]) {
      found_gone_.erase(tid);
      withdrawn.threads.push_back({tid, kNoPid, {}});
    } else {
      found_gone_[tid] = is_gone(tid);
      queue_.push_back(tid);
    }
  }
  return withdrawn;
}

}  // namespace hvtrace
