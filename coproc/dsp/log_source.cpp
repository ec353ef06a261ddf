#include "log_source.hpp"

#include <algorithm>
#include <hvtrace/trace.hpp>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::dsp {
namespace {

constexpr size_t kMaxHeldLines = 4096;
// Past this, a pattern's `name` is catching something that varies. Further names become "message".
constexpr size_t kMaxNames = 4096;
constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxTextBytes = 4000;
// So that a writer which never pauses cannot hold up a flush.
constexpr int kReadsPerTurn = 16;

}  // namespace

LogFollower::LogFollower(const LogSpec& spec)
    : spec_(spec),
      rate_(spec.rate.value_or(Rate{})),
      input_(LogInput::open(spec)),
      parser_(spec.pattern, {.rate = rate_, .unit = spec.unit}),
      clock_(spec.wrap ? LogClock(rate_, *spec.wrap) : LogClock(rate_, spec.bits)) {
  hvt_source_desc desc{};
  desc.size = sizeof desc;
  desc.name = spec_.name.c_str();
  desc.clock = HVT_CLOCK_OWN_CONTINUOUS;
  desc.rate_ticks = rate_.ticks;
  desc.rate_seconds = static_cast<uint32_t>(rate_.seconds);
  desc.context = this;
  desc.enable = [](hvt_source* source, void* self) { static_cast<LogFollower*>(self)->enable(source); };
  desc.flush = [](hvt_source*, void* self) { static_cast<LogFollower*>(self)->flush(); };
  desc.disable = [](hvt_source*, void* self) { static_cast<LogFollower*>(self)->disable(); };
  registration_.reset(hvt_source_register(&desc));
  if (!registration_) throw Error("cannot register a source; raise the limit on threads and open files");
}

void LogFollower::enable(hvt_source* source) {
  const std::lock_guard lock(mutex_);
  source_ = source;
  if (lane_ == nullptr) lane_ = hvt_lane_open(source, "log");
  promised_ = previous_flush_ = machine_now();
}

const hvt_event* LogFollower::event_for(std::string_view name) {
  std::pair key{std::string(name.substr(0, kMaxNameBytes)), parser_.field_names()};
  if (events_.size() >= kMaxNames && !events_.contains(key)) key.first = "message";
  if (const auto known = events_.find(key); known != events_.end()) return known->second;
  std::vector<hvt_field> fields;
  for (const std::string& field : parser_.field_names()) fields.push_back({field.c_str(), HVT_TYPE_STRING});
  const hvt_event_desc desc{sizeof desc,      "log",         key.first.c_str(),
                            HVT_KIND_INSTANT, fields.data(), fields.size()};
  return events_[key] = hvt_event_define(source_, &desc);
}

// Returns whether that is all there is to the line.
bool LogFollower::take_notice(const textlog::Notice& notice) {
  using Kind = textlog::Notice::Kind;
  if (notice.kind == Kind::kBoot) clock_.note_boot();
  if (notice.kind == Kind::kDropped) {
    write_held();
    hvt_lane_lost(lane_, notice.count);
  }
  if (notice.kind == Kind::kContinuation && !held_.empty() && held_.back().ends_with_text &&
      held_.back().fields.back().size() + notice.text.size() < kMaxTextBytes) {
    held_.back().fields.back().append("\n").append(notice.text);
    return true;
  }
  return notice.kind == Kind::kDropped || notice.kind == Kind::kDecoration;
}

void LogFollower::note_hang_up() {
  splitter_.finish([this](std::string_view text) { take_line(text, machine_now()); });
  if (source_ == nullptr) return;
  HVT_INSTANT("dsp", "hung_up", "source", spec_.name);
  warn(spec_.name + ": its port hung up, and will be opened again; what it prints until then is lost");
}

void LogFollower::take_line(std::string_view text, Nanos arrival) {
  if (source_ == nullptr || text.find_first_not_of(" \t") == std::string_view::npos) return;
  const textlog::LogLine* line = parser_.parse(text);
  if (line == nullptr && take_notice(parser_.notice())) return;
  if (line == nullptr || line->time.negative) {
    // It may be a crash dump, so it is kept, at the time of its arrival.
    HVT_INSTANT("dsp", "unparsed", "source", spec_.name, "text", text);
    const bool is_understood = line == nullptr && parser_.notice().kind != textlog::Notice::Kind::kNone;
    if (!is_understood && unparsed_++ == 0) first_unparsed_ = text.substr(0, 80);
    return;
  }
  ++parsed_;
  if (line->time.counted && !spec_.rate && !std::exchange(warned_of_rate_, true)) {
    warn(spec_.name +
         ": its times are whole numbers, taken as nanoseconds; if they are not, add rate= or unit=");
  }
  const LogClock::Reading reading = clock_.read(line->time.ticks, arrival);
  if (reading.restarted || held_.size() == kMaxHeldLines) write_held();
  if (reading.restarted) {
    hvt_source_reset(source_);
    last_written_ = {};
  }
  held_.push_back({reading.ticks,
                   arrival,
                   event_for(line->name),
                   {line->fields.begin(), line->fields.end()},
                   !line->fields.empty() && parser_.field_names().back() == "text"});
}

void LogFollower::take_in() {
  try {
    std::string bytes;
    for (int turn = 0; turn < kReadsPerTurn && !(bytes = input_->read()).empty(); ++turn) {
      splitter_.feed(bytes, [this, now = machine_now()](std::string_view text) { take_line(text, now); });
    }
    if (std::exchange(hang_ups_, input_->hang_ups()) != input_->hang_ups()) note_hang_up();
  } catch (const Error& error) {
    failure_ = error.what();
  }
}

void LogFollower::write_held() {
  std::stable_sort(held_.begin(), held_.end(),
                   [](const Line& a, const Line& b) { return a.ticks < b.ticks; });
  // A line is no newer than a later line's arrival, less the ticks between them. The greatest of these terms
  // is the first tick that can still be in time.
  Int128 in_time = raw(last_written_);
  for (const Line& line : held_) {
    in_time = std::max(in_time, raw(line.ticks) - rate_.ticks_in(line.arrival - promised_));
  }
  const Nanos tick{static_cast<int64_t>(rate_.seconds * 1'000'000'000 / rate_.ticks + 1)};
  std::vector<hvt_value> values;
  for (const Line& line : held_) {
    values.clear();
    for (const std::string& field : line.fields) values.push_back(hvt_bytes(field.data(), field.size()));
    const bool deferred = raw(line.ticks) < in_time;
    if (!deferred) last_written_ = line.ticks;
    hvt_write(lane_, line.event, raw(line.ticks), values.data(), deferred ? HVT_DEFERRED : 0);
    // A tick later, because a record waits for a sample that lies after it.
    hvt_source_clock_sample(source_, HVT_UNKNOWN_TIME, raw(line.ticks) + 1, (line.arrival + tick).count());
  }
  held_.clear();
}

void LogFollower::flush() {
  const std::lock_guard lock(mutex_);
  const Nanos began = machine_now();
  take_in();
  write_held();
  // Lines that are on their way get one more round.
  promised_ = std::exchange(previous_flush_, began);
  hvt_source_watermark_at(source_, promised_.count());
}

void LogFollower::disable() {
  const std::lock_guard lock(mutex_);
  take_in();
  splitter_.finish([this](std::string_view text) { take_line(text, machine_now()); });
  write_held();
  if (unparsed_ > 0) {
    warn(spec_.name + ": " + format_count(unparsed_) + " of " + format_count(parsed_ + unparsed_) +
         " lines did not parse, such as '" + first_unparsed_ + "'; for another format, add pattern=");
  } else if (parsed_ == 0) {
    warn(spec_.name + ": no new line came; to read a finished log, use `hvtrace merge`");
  }
  parsed_ = unparsed_ = 0;
  source_ = nullptr;
}

void LogFollower::step() {
  input_->wait();
  const std::lock_guard lock(mutex_);
  take_in();
  if (!failure_.empty()) throw Error(failure_);
}

}  // namespace hvtrace::dsp
