#include "why/ranking.hpp"

#include <algorithm>

namespace hvtrace::why {
namespace {

constexpr size_t kMostCauses = 8;
constexpr size_t kMostVia = 8;
constexpr size_t kMostFunctions = 5;
constexpr double kLeastShare = 0.01;
// Any host has some noise, and to name a neighbour is to accuse it.
constexpr double kLeastShareOfNeighbour = 0.05;

double share_of(Nanos part, Nanos whole) {
  return whole > 0ns ? static_cast<double>(part.count()) / static_cast<double>(whole.count()) : 0;
}

// The largest first.
std::vector<std::pair<std::string, Nanos>> by_time(const std::map<std::string, Nanos>& parts) {
  std::vector<std::pair<std::string, Nanos>> sorted(parts.begin(), parts.end());
  std::stable_sort(sorted.begin(), sorted.end(), [](auto& a, auto& b) { return a.second > b.second; });
  return sorted;
}

std::vector<NamedThread> threads_on_the_way(const Tally& tally) {
  std::vector<std::pair<Tally::ThreadKey, Tally::Waited>> threads(tally.via.begin(), tally.via.end());
  std::erase_if(threads, [&](auto& thread) { return thread.second.time < tally.time / 50; });
  std::stable_sort(threads.begin(), threads.end(),
                   [](auto& a, auto& b) { return a.second.time > b.second.time; });
  threads.resize(std::min(threads.size(), kMostVia));
  std::stable_sort(threads.begin(), threads.end(),
                   [](auto& a, auto& b) { return a.second.depth < b.second.depth; });
  std::vector<NamedThread> via;
  for (const auto& [key, waited] : threads) {
    const auto& [machine, tid, pid, name] = key;
    via.push_back({machine, name, pid, tid});
  }
  return via;
}

Cause cause_of(const CauseKey& key, const Tally& tally) {
  // A pid stands for the group only if it has most of the time. A group's busiest program is always of use.
  const auto [member, time] = by_time(tally.members).front();
  const bool narrows = member.starts_with(',') || time > tally.time / 2;
  Cause cause{key.kind, key.machine, key.group + (narrows ? member : ""),
              by_time(tally.details).front().first, threads_on_the_way(tally)};
  cause.inferred = tally.inferred > tally.time / 2;
  Nanos sampled{};
  for (const auto& [name, part] : tally.functions) sampled += part;
  for (const auto& [name, part] : by_time(tally.functions)) {
    if (cause.functions.size() < kMostFunctions) cause.functions.push_back({name, share_of(part, sampled)});
  }
  return cause;
}

}  // namespace

void Mean::add(const Account& account) {
  ++count_;
  for (const auto& [key, tally] : account.tallies()) sums_[key].add(tally);
}

void Mean::allow_for(const Mean& usual, double scale) {
  for (const auto& [key, tally] : usual.sums_) {
    allowed_[key] +=
        std::chrono::duration_cast<Nanos>(tally.time * scale / static_cast<double>(usual.count_));
  }
}

void Mean::leave_out(std::initializer_list<Kind> kinds) {
  std::erase_if(sums_, [&](const auto& entry) {
    return std::find(kinds.begin(), kinds.end(), entry.first.kind) != kinds.end();
  });
}

Nanos Mean::total() const {
  Nanos sum{};
  for (const auto& [key, tally] : sums_) sum += tally.time;
  return count_ == 0 ? sum : sum / static_cast<int64_t>(count_);
}

std::vector<Mean::Ranked> Mean::causes() const {
  std::vector<Ranked> ranked;
  Nanos all{};
  for (const auto& [key, tally] : sums_) {
    const auto allowed = allowed_.find(key);
    const Nanos time =
        (tally.time - (allowed != allowed_.end() ? allowed->second : 0ns)) / static_cast<int64_t>(count_);
    if (time <= 0ns) continue;
    ranked.push_back({cause_of(key, tally), tally.is_limit, tally.ambiguous > tally.time / 2});
    ranked.back().cause.time = time;
    all += time;
  }
  for (Ranked& one : ranked) one.cause.share = share_of(one.cause.time, all);
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](auto& a, auto& b) { return a.cause.time > b.cause.time; });
  ranked.resize(std::min(ranked.size(), kMostCauses));
  const auto is_noise = [](const Ranked& one) {
    return one.cause.share < (one.cause.kind == Kind::kPreempted ? kLeastShareOfNeighbour : kLeastShare);
  };
  if (!ranked.empty()) ranked.erase(std::remove_if(ranked.begin() + 1, ranked.end(), is_noise), ranked.end());
  return ranked;
}

}  // namespace hvtrace::why
