#include "why/inquiry.hpp"

#include "why/device_lines.hpp"
#include "why/timeline_builder.hpp"
#include "why/walker.hpp"

namespace hvtrace::why {
namespace {

// A record takes up to about 130 bytes of a timeline, and its tables grow by doubling.
constexpr size_t kPieceRecords = 400'000;
// The records around a piece tell how its first sleeps and requests began, and how its last ones ended.
constexpr Nanos kMarginBefore = 250ms;
constexpr Nanos kMarginAfter = 100ms;
constexpr size_t kMarginRecords = 32'768;

Period with_margins(const Overview& overview, Period piece) {
  return {std::max(
              {piece.start - kMarginBefore, overview.earlier_by(piece.start, kMarginRecords), -kNever + 1ns}),
          std::min({piece.end + kMarginAfter, overview.later_by(piece.end, kMarginRecords), kNever})};
}

// `subjects` all lie in `range`.
void walk_range(const Trace& trace, const Overview& overview, Period range,
                std::span<Walked* const> subjects) {
  std::optional<Timeline> later;
  for (Nanos end = range.end; true;) {
    const Period piece{std::max(range.start, overview.earlier_by(end, kPieceRecords)), end};
    const Period window = with_margins(overview, piece);
    std::vector<const Subject*> present;
    for (const Walked* walked : subjects) {
      const Period part = overlap(piece, walked->subject.period());
      present.push_back(part.start <= part.end ? &walked->subject : nullptr);
    }
    if (later) later->shrink_to(window.end);
    Timeline timeline = read_timeline(trace, overview, window, present);
    if (later) timeline.continue_with(*later);

    Walker walker(overview, timeline);
    for (size_t i = 0; i < subjects.size(); ++i) {
      if (present[i] == nullptr) continue;
      Subject& subject = subjects[i]->subject;
      // The first piece to be read is the last, which has the gap's end.
      if (subject.is_idle_gap && !subject.feeding) subject.feeding = feeding_of(timeline, subject);
      subjects[i]->thread = walker.named(subject.feeding ? subject.feeding->thread
                                                         : ThreadRef{subject.at.machine, subject.at.tid});
      const Period part = overlap(piece, present[i]->period());
      if (part.start < part.end) walker.walk(*present[i], i, part, subjects[i]->account);
    }
    if (piece.start == range.start) return;
    end = piece.start;
    later = std::move(timeline);
  }
}

}  // namespace

std::vector<Walked> to_be_walked(std::vector<Subject> subjects, size_t most_steps) {
  std::vector<Walked> walked;
  walked.reserve(subjects.size());
  for (Subject& subject : subjects) walked.push_back({std::move(subject), Account(most_steps)});
  return walked;
}

void walk_lists(const Trace& trace, const Overview& overview,
                std::initializer_list<std::vector<Walked>*> lists) {
  std::vector<Walked*> subjects;
  for (std::vector<Walked>* list : lists) {
    for (Walked& walked : *list) subjects.push_back(&walked);
  }
  std::stable_sort(subjects.begin(), subjects.end(),
                   [](auto* a, auto* b) { return a->subject.at.start < b->subject.at.start; });
  for (auto first = subjects.begin(); first != subjects.end();) {
    // Subjects whose windows would overlap are read together.
    Period range = (*first)->subject.period();
    auto last = first + 1;
    for (; last != subjects.end(); ++last) {
      const Period next = (*last)->subject.period();
      if (with_margins(overview, next).start > with_margins(overview, range).end) break;
      range.end = std::max(range.end, next.end);
    }
    walk_range(trace, overview, range, {first, last});
    first = last;
  }
}

}  // namespace hvtrace::why
