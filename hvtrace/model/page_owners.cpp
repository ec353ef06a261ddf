#include "model/page_owners.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMostOwners = 65'536;
// A heavy writer is held back several times a second, and its pages are written for a while after it stops.
constexpr Nanos kHoldingSample = 250ms;
constexpr Nanos kLongestBacklog = 10s;

}  // namespace

void PageOwners::update(const Event& event, const EventRole& role) {
  if (role.sign == EventRole::Sign::kDirtiesFile && dirtied_by_.size() < kMostOwners) {
    dirtied_by_.try_emplace(event.payload[role.detail], event.tid);
  } else if (role.sign == EventRole::Sign::kDirtiesTooMuch && held_back_.size() < kMostOwners &&
             (held_back_.empty() || event.time - held_back_.rbegin()->first >= kHoldingSample)) {
    held_back_.emplace(event.time, event.tid);
  }
}

Tid PageOwners::owner(uint64_t inode, Nanos time) const {
  if (const auto found = dirtied_by_.find(inode); found != dirtied_by_.end()) return found->second;
  auto held = held_back_.upper_bound(time + kHoldingSample);
  return held != held_back_.begin() && time - (--held)->first < kLongestBacklog ? held->second : kNoTid;
}

}  // namespace hvtrace
