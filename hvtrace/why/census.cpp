#include "why/census.hpp"

#include "query/subject.hpp"
#include "record/patterns.hpp"

namespace hvtrace::why {
namespace {

constexpr size_t kMostSampled = 512;
constexpr int64_t kMostBuckets = 512;
// Over a year, and yet the slowest can be summed.
constexpr Nanos kLongestSpan = kNever / int64_t{kMostSlowest};
// Of a name's further slices, one in kThinning goes into the percentiles. The sample is thinner still by
// then.
constexpr uint64_t kMostMeasured = uint64_t{1} << 20;
constexpr uint64_t kThinning = 64;
static_assert(kMostMeasured / kMostSampled > 4 * kThinning);

// Looks random, so that a sample does not fall into step with a workload that repeats.
constexpr uint64_t scattered(uint64_t number) {
  number *= 0x9e37'79b9'7f4a'7c15;
  number = (number ^ number >> 31) * 0xbf58'476d'1ce4'e5b9;
  return number >> 24;
}

void add_arguments(const Schema& schema, const Event& event, std::vector<Argument>& arguments) {
  for (size_t i = schema.kind == EventKind::kSpan ? 1 : 0; i < schema.fields.size(); ++i) {
    const query::Datum datum = query::argument_of(event, schema, i);
    Argument argument{schema.fields[i].name, datum.real};
    if (auto name = datum.name()) {
      argument.value = std::move(*name);
    } else if (datum.type == query::Datum::Type::kInteger) {
      argument.value = datum.integer < 0 ? decltype(argument.value)(static_cast<int64_t>(datum.integer))
                                         : decltype(argument.value)(static_cast<uint64_t>(datum.integer));
    }
    const auto same = [&](const Argument& other) { return other.name == argument.name; };
    if (std::none_of(arguments.begin(), arguments.end(), same)) arguments.push_back(std::move(argument));
  }
}

// Stands for the idle gaps of devices among the slices.
const Schema& idle_schema() {
  static const Schema schema{"device", "idle", EventKind::kSpan};
  return schema;
}

}  // namespace

Subject subject_of(const Catalog& catalog, const IdleGap& gap) {
  const SourceInfo& device = catalog.source_of(gap.lane);
  return {.at = {device.machine, kNoTid, gap.start, gap.end - gap.start},
          .lane = gap.lane,
          .name = idle_schema().full_name(),
          .arguments = {{"device", device.name}},
          .is_idle_gap = true};
}

Census::Census(const Catalog& catalog, const Trace& trace, const Question& question)
    : catalog_(catalog),
      question_(question),
      window_(question.window),
      where_(question.where),
      origin_(std::max(question.window.from, trace.catalog.trace().start)),
      open_(catalog_, kAnyDepth),
      budget_{kMostMeasured - 1},
      counts_gaps_(!question.where && (question.patterns.empty() ||
                                       std::ranges::any_of(question.patterns, [](const std::string& text) {
                                         return Pattern(text).event.starts_with("device:");
                                       }))) {
  const Nanos length = std::min(question.window.to, trace.end) - origin_;
  while ((length.count() >> bucket_shift_) >= kMostBuckets) ++bucket_shift_;
}

// Null if the question is not about it, or there are too many.
SliceGroup* Census::find_group(const Schema& schema, LaneId lane) {
  const MachineId machine = catalog_.source_of(lane).machine;
  const auto [entry, is_new] = by_name_.try_emplace({schema.full_name(), machine});
  if (!is_new) return entry->second;

  const EventFilter filter(EventFilter::for_machine(question_.patterns, catalog_.machine(machine).name, "*"));
  if (!filter.passes(schema.category, schema.name, true)) return nullptr;
  if (groups_.size() == kMostGroups) {
    overflowed_ = true;
    return nullptr;
  }
  if (groups_.size() == 1 && !question_.patterns.empty()) all_ = groups_.front()->durations;
  const bool is_idle = &schema == &idle_schema();
  const EventRole role(schema);
  const bool on_device = !is_idle && !role.waiter && catalog_.lane(lane).spec.kind == LaneKind::kQueue;
  groups_.push_back(std::make_unique<SliceGroup>(
      SliceGroup{schema.full_name(), machine, on_device, role.is_device_call, is_idle}));
  groups_.back()->buckets.resize(kMostBuckets);
  return entry->second = groups_.back().get();
}

void Census::keep_slow(SliceGroup& group, Subject slice) const {
  if (slice.period().end < question_.slowest_from) return;
  const auto longer = [](const Subject& a, const Subject& b) { return a.at.duration > b.at.duration; };
  const auto place = std::upper_bound(group.slowest.begin(), group.slowest.end(), slice, longer);
  group.slowest.insert(place, std::move(slice));
  if (group.slowest.size() > question_.slowest) group.slowest.pop_back();
  if (group.slowest.size() == question_.slowest) group.least_slow = group.slowest.back().at.duration;
}

// Adds a slice to the percentiles and to the sample, if its lot says so.
void Census::measure(SliceGroup& group, const SliceAt& at, std::optional<LaneId> lane, bool open) {
  const uint64_t lot = scattered(group.count);
  // An open slice's length is only its least, which says something only if it is long already.
  const bool measures = !open || at.duration > group.median_of_ended;
  if (measures && (group.count <= kMostMeasured || lot % kThinning == 0)) {
    const uint64_t weight = group.count <= kMostMeasured ? 1 : kThinning;
    group.durations.add(static_cast<double>(at.duration.count()), budget_, weight);
    if (all_) all_->add(static_cast<double>(at.duration.count()), budget_, weight);
  }
  if (!open && (lot & group.sample_mask) == 0) group.sample.push_back({at, lane});
  if (group.sample.size() < kMostSampled) return;
  group.sample_mask = group.sample_mask * 2 + 1;
  uint64_t number = group.sample_mask;
  std::erase_if(group.sample, [&](const SliceGroup::Sampled&) { return (scattered(++number) & 1) == 0; });
}

// The rare part of counting a slice.
void Census::keep(SliceGroup& group, const Event& begin, const Event* end, Nanos duration, bool open) {
  const Kind& kind = kinds_[raw(begin.schema)];
  // A wait for a fence lies on a device's lane, but it is the time of the thread that waited.
  const std::optional<LaneId> lane = kind.waiter ? std::nullopt : std::optional(begin.lane);
  const SliceAt at{group.machine, kind.waiter ? tid_in(begin, *kind.waiter) : begin.tid, begin.time, duration,
                   kind.flow ? begin.payload[*kind.flow] : 0};
  measure(group, at, lane, open);
  if (duration <= group.least_slow) return;
  Subject slice{at, lane, std::nullopt, open, group.name};
  slice.bound = std::max(begin.error, end != nullptr ? end->error : 0ns);
  if (question_.with_arguments) {
    add_arguments(catalog_.schema(begin.schema), begin, slice.arguments);
    if (end != nullptr) add_arguments(catalog_.schema(end->schema), *end, slice.arguments);
  }
  keep_slow(group, std::move(slice));
}

// Whether the slice needs more than counting.
inline bool Census::tally(SliceGroup& group, Nanos start, Nanos duration) const {
  const int64_t place = std::clamp<int64_t>((start - origin_).count() >> bucket_shift_, 0, kMostBuckets - 1);
  SliceGroup::Bucket& bucket = group.buckets[static_cast<size_t>(place)];
  ++bucket.count;
  bucket.total += static_cast<double>(duration.count());
  bucket.longest = std::max(bucket.longest, duration);
  return ++group.count <= kMostMeasured || duration > group.least_slow ||
         scattered(group.count) % kThinning == 0;
}

void Census::count(const Event& begin, const Event* end, SourceId source, Nanos duration, bool open) {
  if (!is_in_window(begin.time, duration) || (where_ && !where_->matches({catalog_, begin, end}))) return;
  Kind& kind = kinds_[raw(begin.schema)];
  if (kind.last_source != source) {
    kind.last_source = source;
    kind.last_group = find_group(catalog_.schema(begin.schema), begin.lane);
  }
  if (kind.last_group != nullptr && tally(*kind.last_group, begin.time, duration))
    keep(*kind.last_group, begin, end, duration, open);
}

// As count(), but most slices need only the time of their begins.
inline void Census::count_ended(const Open::Slice& slice, const Event& end, SourceId source) {
  const Kind& kind = kinds_[raw(slice.schema)];
  const Nanos start = slice.note.time();
  const Nanos duration = end.time - start;
  if (where_ || kind.last_source != source) [[unlikely]]
    return count(slice.note.get(), &end, source, duration, false);
  if (kind.last_group == nullptr || !is_in_window(start, duration)) return;
  if (tally(*kind.last_group, start, duration)) [[unlikely]]
    keep(*kind.last_group, slice.note.get(), &end, duration, false);
}

// The slices that a thread leaves open when it ends are not still going on.
void Census::note_end_of_thread(const Event& exit) {
  if (open_.open_count() == 0) return;
  ended_[thread_key(catalog_.source_of(exit.lane).machine, exit.tid)] = exit.time;
  if (ended_.size() < 2 * open_.open_count() + 4096) return;
  std::unordered_map<uint64_t, Nanos> needed;
  open_.for_each_open([&](const auto& slice) {
    const Event begin = slice.note.get();
    needed.insert(ended_.extract(thread_key(catalog_.source_of(begin.lane).machine, begin.tid)));
  });
  ended_ = std::move(needed);
}

void Census::add(std::span<const Event> events) {
  while (kinds_.size() < catalog_.schemas().size()) {
    const Schema& schema = catalog_.schemas()[kinds_.size()];
    const EventRole role(schema);
    kinds_.push_back({role.marker ? EventKind::kInstant : role.kind,
                      role.sign == EventRole::Sign::kThreadEnds, is_missed_end(schema), role.flow,
                      role.waiter});
  }
  const std::span<const Kind> kinds = kinds_;
  const std::span<const LaneInfo> lanes = catalog_.lanes();
  for (const Event& event : events) {
    const Kind& kind = kinds[raw(event.schema)];
    if (kind.kind == EventKind::kBegin) {
      open_.begin(stack_of(lanes[raw(event.lane)].source, event.lane, event.tid), event.schema).assign(event);
    } else if (kind.kind == EventKind::kEnd) {
      const SourceId source = lanes[raw(event.lane)].source;
      const Open::Slice* slice = open_.end(stack_of(source, event.lane, event.tid), event.schema).slice;
      if (slice == nullptr) continue;
      if (kind.missed_end) {
        ++missed_ends_;
      } else {
        count_ended(*slice, event, source);
      }
    } else if (kind.kind == EventKind::kSpan) {
      count(event, nullptr, lanes[raw(event.lane)].source,
            std::clamp(event.duration(), 0ns, std::min(kLongestSpan, kNever - event.time)), false);
    } else if (kind.ends_thread) {
      note_end_of_thread(event);
    }
  }
}

void Census::add(const IdleGap& gap) {
  const Nanos length = std::min(gap.end - gap.start, kLongestSpan);
  SliceGroup* group = counts_gaps_ ? find_group(idle_schema(), gap.lane) : nullptr;
  if (group == nullptr || !tally(*group, gap.start, length)) return;
  measure(*group, {group->machine, kNoTid, gap.end - length, length}, gap.lane, false);
  if (length > group->least_slow)
    keep_slow(*group, subject_of(catalog_, {gap.end - length, gap.end, gap.lane}));
}

void Census::finish(const Overview& overview) {
  for (const auto& group : groups_) group->median_of_ended = group->median();
  open_.for_each_open([&](const auto& slice) {
    const Event begin = slice.note.get();
    const SourceInfo& source = catalog_.source_of(begin.lane);
    const Ending ending = catalog_.status(source.id).ending;
    if (ending == Ending::kUnregistered || ending == Ending::kDied) return;
    const auto ended = ended_.find(thread_key(source.machine, begin.tid));
    if (ended != ended_.end() && ended->second >= begin.time) return;
    Event end = begin;
    end.time = std::max(begin.time, overview.machine(source.machine).recorded.end);
    // Where records were lost, its end may have been among them.
    if (overview.may_lack_slices(begin.lane, {begin.time, end.time})) return;
    count(begin, &end, source.id, end.time - begin.time, true);
  });
  std::erase_if(groups_, [](const auto& group) { return group->slowest.empty(); });
}

}  // namespace hvtrace::why
