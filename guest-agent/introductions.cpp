#include "introductions.hpp"

#include "base/overloaded.hpp"

namespace hvtrace::agent {
namespace {

// With the longest cgroups, this many names take under a third of a frame.
constexpr size_t kNamesInAReport = 512;

template <class... Types>
bool is_one_of(const wire::Report& report) {
  return (std::holds_alternative<Types>(report) || ...);
}

}  // namespace

std::optional<wire::Report> Introductions::part_of(const wire::Report& report) {
  if (const auto* samples = std::get_if<wire::Samples>(&report);
      samples != nullptr && !samples->stacks.empty())
    return wire::Samples{samples->source, samples->lane, samples->period, samples->first_stack,
                         samples->stacks};
  if (is_one_of<wire::SourceAdded, wire::SchemaAdded, wire::LaneAdded, wire::Layout, wire::ThreadNames,
                wire::ClockSamples, wire::SourceEnded>(report))
    return report;
  return std::nullopt;
}

void Introductions::note(wire::Report part) {
  std::visit(Overloaded{
                 [&](wire::SourceAdded& added) { sources_[added.source].definitions.emplace_back(added); },
                 [&](wire::SchemaAdded& added) { sources_[added.source].definitions.emplace_back(added); },
                 [&](wire::LaneAdded& added) { sources_[added.source].definitions.emplace_back(added); },
                 [&](wire::Layout& layout) { sources_[layout.source].layouts[layout.type] = layout; },
                 [&](wire::ClockSamples& round) { sources_[round.source].clock = round; },
                 [&](wire::SourceEnded& ended) {
                   sources_.erase(ended.source);
                   if (!stacks_.empty() && stacks_.back().source == ended.source) stacks_.clear();
                 },
                 [&](wire::Samples& samples) {
                   if (samples.first_stack == 0) stacks_.clear();
                   stacks_.push_back(std::move(samples));
                 },
                 [&](wire::ThreadNames& names) {
                   for (const ThreadName& thread : names.threads) {
                     if (thread.withdrawn()) {
                       threads_.erase(thread.tid);
                     } else {
                       threads_[thread.tid] = thread;
                     }
                   }
                 },
                 [](auto&) {},
             },
             part);
}

std::vector<wire::Report> Introductions::all() const {
  std::vector<wire::Report> reports;
  for (const auto& [id, source] : sources_) {
    reports.insert(reports.end(), source.definitions.begin(), source.definitions.end());
    for (const auto& [type, layout] : source.layouts) reports.emplace_back(layout);
    if (source.clock) reports.emplace_back(*source.clock);
  }
  reports.insert(reports.end(), stacks_.begin(), stacks_.end());
  for (size_t named = 0; const auto& [tid, thread] : threads_) {
    if (named++ % kNamesInAReport == 0) reports.emplace_back(wire::ThreadNames{});
    std::get<wire::ThreadNames>(reports.back()).threads.push_back(thread);
  }
  return reports;
}

}  // namespace hvtrace::agent
