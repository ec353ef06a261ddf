#include "sources/facts/quota_sampler.hpp"

#include "base/files.hpp"
#include "base/processes.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

// "max" and "-1" mean no quota, and give 0.
Nanos microseconds_in(std::string_view text) {
  const uint64_t count = parse_integer<uint64_t>(text).value_or(0);
  return std::chrono::microseconds{std::min(count, static_cast<uint64_t>(kNever / 1us))};
}

}  // namespace

void QuotaSampler::read_limit(const std::string& path, Reading& reading) const {
  const CgroupTree& tree = *watch_.tree();
  const std::string folder = tree.folder + path + "/";
  const std::string line = read_line(folder + tree.quota_file());
  const size_t space = line.find(' ');
  reading.quota = microseconds_in(line.substr(0, space));
  if (reading.quota == 0ns) return;
  reading.period =
      microseconds_in(tree.version_1 ? read_line(folder + "cpu.cfs_period_us") : line.substr(space + 1));
}

bool QuotaSampler::read_counters(const std::string& path, Reading& reading) const {
  const CgroupTree& tree = *watch_.tree();
  const std::string text = read_file(tree.folder + path + "/cpu.stat").value_or("");
  const auto periods = parse_integer<uint64_t>(word_after(text, "nr_throttled"));
  reading.throttled_periods = periods.value_or(0);
  reading.throttled = tree.version_1
                          ? Nanos{parse_integer<int64_t>(word_after(text, "throttled_time")).value_or(0)}
                          : microseconds_in(word_after(text, "throttled_usec"));
  return periods.has_value();
}

void QuotaSampler::write(Quotas::value_type& entry) {
  auto& [path, quota] = entry;
  const std::string whole = watch_.tree()->root + path;
  const std::string name = whole.empty() ? "/" : whole.substr(0, kMaxCgroupPathBytes);
  const Reading& reading = quota.reading;
  writer_.write(
      Fact::kQuota, quota.read_at,
      {std::string_view(name), reading.quota, reading.period, reading.throttled, reading.throttled_periods});
  quota.written_at = quota.read_at;
}

void QuotaSampler::take_news(Nanos now) {
  for (std::string& path : watch_.take_news(now)) {
    if (const auto known = quotas_.find(path); known != quotas_.end()) {
      known->second.limit_is_stale = true;
      continue;
    }
    Quota quota;
    read_limit(path, quota.reading);
    if (quota.reading.quota == 0ns) continue;
    if (quotas_.size() < kMaxQuotas) {
      quotas_.emplace(std::move(path), quota);
    } else if (!std::exchange(warned_, true)) {
      report_(wire::Warning{"over 1,024 cgroups have a CPU quota; the further ones are not recorded"});
    }
  }
  if (!watch_.tree()) quotas_.clear();
}

void QuotaSampler::sample(Nanos now) {
  take_news(now);
  const Nanos before = std::exchange(sampled_at_, now);
  // These are written after the loop, which writes the records of `before`.
  std::vector<Quotas::iterator> due;
  auto next = quotas_.upper_bound(last_read_);
  for (size_t left = std::min(quotas_.size(), kReadsForASample); left > 0; --left) {
    if (next == quotas_.end()) next = quotas_.begin();
    const auto entry = next++;
    auto& [path, quota] = *entry;
    last_read_ = path;
    Reading reading = quota.reading;
    if (!read_counters(path, reading)) {
      quotas_.erase(entry);
      continue;
    }
    const bool repeats = now - quota.written_at >= kFactPeriod;
    if (std::exchange(quota.limit_is_stale, false) || (repeats && quota.read_at != -kNever))
      read_limit(path, reading);
    const bool moved = reading != quota.reading;
    if (moved && quota.read_at == before && quota.written_at != before) write(*entry);
    quota.reading = reading;
    quota.read_at = now;
    if (moved || repeats) due.push_back(entry);
  }
  for (const Quotas::iterator entry : due) {
    write(*entry);
    if (entry->second.reading.quota == 0ns) quotas_.erase(entry);
  }
}

void QuotaSampler::repeat_all() {
  for (auto& [path, quota] : quotas_)
    quota.written_at = std::min(quota.written_at, sampled_at_ - kFactPeriod);
}

void QuotaSampler::rest() {
  watch_.rest();
  quotas_.clear();
  warned_ = false;
}

}  // namespace hvtrace
