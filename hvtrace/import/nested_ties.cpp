#include "import/nested_ties.hpp"

#include <algorithm>

#include "import/staged_slices.hpp"

namespace hvtrace::import {
namespace {

// A longer run of equal times is ordered in pieces.
constexpr size_t kMaxTiedRecords = size_t{1} << 16;
constexpr size_t kMaxTiedWords = size_t{1} << 21;
constexpr int64_t kEndless = INT64_MAX;

// Cuts a stage's sorted records into runs of one time, and numbers the records from 0.
class Ties {
 public:
  using Take = std::function<void(std::span<const Event> tied, uint64_t first_number)>;

  explicit Ties(Take take) : take_(std::move(take)) {}

  void add(const Event& record) {
    if (record.time != time_ || tied_.size() == kMaxTiedRecords || tied_.words() > kMaxTiedWords) finish();
    time_ = record.time;
    tied_.push(record);
  }
  void finish() {
    take_(tied_.events(), number_);
    number_ += tied_.size();
    tied_.clear();
  }

 private:
  Take take_;
  EventBuffer tied_;
  Nanos time_{};
  uint64_t number_ = 0;
};

class TieNester {
 public:
  explicit TieNester(Stage& stage) : stage_(stage) {}

  void run() {
    Ties surveyed([this](std::span<const Event> tied, uint64_t number) { survey(tied, number); });
    stage_.for_each([&](const Event& record) { surveyed.add(record); });
    surveyed.finish();
    if (!has_ties_) return;
    Ties ordered([this](std::span<const Event> tied, uint64_t number) { keep_nested(tied, number); });
    stage_.rewrite([&](const Event& record) { ordered.add(record); }, [&] { ordered.finish(); });
  }

 private:
  struct Begun {
    uint64_t number;
    Nanos time;
  };
  using Indices = std::vector<size_t>;

  EventKind kind_of(const Event& record) const { return stage_.schemas[raw(record.schema)].kind; }

  // The records of each lane that has a span and another slice's edge. Each list is in the file's order.
  std::vector<Indices> contested(std::span<const Event> tied) const {
    if (tied.size() < 2) return {};
    std::map<std::pair<LaneId, Tid>, Indices> lanes;
    for (size_t i = 0; i < tied.size(); ++i) {
      const EventKind kind = kind_of(tied[i]);
      if (kind != EventKind::kInstant && kind != EventKind::kCounter)
        lanes[{tied[i].lane, tied[i].tid}].push_back(i);
    }
    std::vector<Indices> lists;
    for (auto& [lane, list] : lanes) {
      const auto is_span = [&](size_t i) { return kind_of(tied[i]) == EventKind::kSpan; };
      if (list.size() > 1 && std::any_of(list.begin(), list.end(), is_span)) lists.push_back(std::move(list));
    }
    return lists;
  }

  // Finds the length of each begin that ties with a span.
  void survey(std::span<const Event> tied, uint64_t first_number) {
    for (const Indices& list : contested(tied)) {
      has_ties_ = true;
      for (const size_t i : list) {
        if (kind_of(tied[i]) == EventKind::kBegin) lengths_[first_number + i] = kEndless;
      }
    }
    for (uint64_t number = first_number; const Event& record : tied) {
      if (kind_of(record) == EventKind::kBegin)
        open_.begin(record.lane, record.tid, record.schema) = {number, record.time};
      const auto* slice =
          kind_of(record) == EventKind::kEnd ? open_.end(record.lane, record.tid, record.schema) : nullptr;
      const auto length = slice != nullptr ? lengths_.find(slice->note.number) : lengths_.end();
      if (length != lengths_.end()) length->second = (record.time - slice->note.time).count();
      ++number;
    }
  }

  // The same records, with the spans from the longest down, each after the last edge that it must follow: the
  // end of an earlier slice, or the begin of one that is no shorter.
  Indices nested(std::span<const Event> tied, const Indices& list, uint64_t first_number) const {
    Indices spans;
    Indices edges;
    for (const size_t i : list) (kind_of(tied[i]) == EventKind::kSpan ? spans : edges).push_back(i);
    std::stable_sort(spans.begin(), spans.end(),
                     [&](size_t a, size_t b) { return tied[a].duration() > tied[b].duration(); });
    // For each edge, the longest span that must follow it or a later one.
    std::vector<int64_t> reach;
    for (size_t depth = 0; const size_t i : edges) {
      const bool begins = kind_of(tied[i]) == EventKind::kBegin;
      reach.push_back(begins ? lengths_.at(first_number + i) : depth == 0 ? kEndless : 0);
      depth = begins ? depth + 1 : depth - std::min<size_t>(depth, 1);
    }
    for (size_t i = reach.size(); i > 1; --i) reach[i - 2] = std::max(reach[i - 2], reach[i - 1]);

    Indices order;
    size_t edge = 0;
    for (const size_t span : spans) {
      for (; edge < edges.size() && reach[edge] >= tied[span].duration().count(); ++edge)
        order.push_back(edges[edge]);
      order.push_back(span);
    }
    order.insert(order.end(), edges.begin() + static_cast<ptrdiff_t>(edge), edges.end());
    return order;
  }

  void keep_nested(std::span<const Event> tied, uint64_t first_number) {
    std::vector<Event> ordered(tied.begin(), tied.end());
    for (const Indices& list : contested(tied)) {
      const Indices order = nested(tied, list, first_number);
      for (size_t i = 0; i < list.size(); ++i) ordered[list[i]] = tied[order[i]];
    }
    for (const Event& record : ordered) stage_.keep(record);
  }

  Stage& stage_;
  StagedSlices<Begun> open_{stage_};
  std::unordered_map<uint64_t, int64_t> lengths_;  // By the begin's number.
  bool has_ties_ = false;
};

}  // namespace

void nest_ties(Stage& stage) {
  const auto is_span = [](const Schema& schema) { return schema.kind == EventKind::kSpan; };
  if (std::any_of(stage.schemas.begin(), stage.schemas.end(), is_span)) TieNester(stage).run();
}

}  // namespace hvtrace::import
