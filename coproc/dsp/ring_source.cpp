#include "ring_source.hpp"

#include <bit>
#include <hvtrace/trace.hpp>
#include <thread>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::dsp {
namespace {

constexpr Nanos kPollPeriod = 2ms;
constexpr Nanos kIdlePollPeriod = 50ms;
constexpr int kRoundTripsInFlush = 8;
// Well within the time that the collector gives a flush.
constexpr Nanos kFlushPatience = 5ms;
// An answer that takes longer is no tight sample anyway, so the wait may as well sleep.
constexpr Nanos kSpin = 300us;
constexpr Nanos kSilence = 1s;

hvt_value widen(uint32_t word, hvt_type type) {
  if (type == HVT_TYPE_INT) return hvt_int(static_cast<int32_t>(word));
  if (type == HVT_TYPE_FLOAT) return hvt_float(std::bit_cast<float>(word));
  return hvt_uint(type == HVT_TYPE_BOOL && word != 0 ? 1 : word);
}

}  // namespace

RingSource::RingSource(Region& region, Description description, RingReader::From from)
    : region_(region), description_(std::move(description)), from_(from) {
  hvt_source_desc desc{};
  desc.size = sizeof desc;
  desc.name = description_.name.c_str();
  desc.clock = HVT_CLOCK_OWN_CONTINUOUS;
  desc.clock_bits = description_.clock_bits;
  desc.rate_ticks = description_.rate_hz;
  desc.max_drift_ppm = description_.max_drift_ppm;
  desc.context = this;
  desc.enable = [](hvt_source* source, void* self) { static_cast<RingSource*>(self)->enable(source); };
  desc.flush = [](hvt_source*, void* self) { static_cast<RingSource*>(self)->flush(); };
  desc.disable = [](hvt_source*, void* self) { static_cast<RingSource*>(self)->disable(); };
  registration_.reset(hvt_source_register(&desc));
  if (!registration_) throw Error("cannot register a source; raise the limit on threads and open files");

  // Also with no recording, so that `hvtrace list` shows them.
  for (const std::string& line : description_.events) {
    if (!line.empty() && EventType::define(registration_.get(), line).event == nullptr) {
      warn(description_.name + ": the event '" + line +
           "' is invalid and will count as lost; write KIND CATEGORY:NAME [FIELD[:TYPE]]...");
    }
  }
  const std::lock_guard lock(mutex_);
  if (source_ == nullptr) from_ = RingReader::From::kNow;
}

void RingSource::enable(hvt_source* source) {
  const std::lock_guard lock(mutex_);
  source_ = source;
  if (lane_ == nullptr) {
    lane_ = hvt_lane_open(source, "core");
    for (const std::string& line : description_.events) types_.push_back(EventType::define(source, line));
  }
  catching_up_ = from_ == RingReader::From::kBoot;
  previous_flush_ = last_answer_ = machine_now();
  take_in();
}

bool RingSource::attach() {
  if (reader_ && reader_->attached()) return true;
  if (reader_) {
    sample_past_newest();
    reader_.reset();
    from_ = RingReader::From::kBoot;
    ++troubles_.rebuilds;
    HVT_INSTANT("dsp", "region_lost", "source", description_.name);
  }
  try {
    const std::optional<Description> found = Description::read(region_);
    replaced_ = found && *found != description_;
    if (found && !replaced_) reader_ = RingReader::attach(region_, description_, from_);
  } catch (const Error&) {
    replaced_ = true;
  }
  if (!reader_) return false;
  // Whatever the numbers of the boots say, the counter may have begun anew meanwhile.
  if (boot_) hvt_source_reset(source_);
  boot_ = reader_->boot();
  return true;
}

void RingSource::enter(Boot boot) {
  if (std::exchange(boot_, boot) == boot) return;
  sample_past_newest();
  hvt_source_reset(source_);
}

// Records wait for a sample after them, and a DSP that hangs, sleeps or resets gives none. But its counter
// was due to pass the newest record's ticks within a tick of when that was seen. Two allow for drift.
void RingSource::sample_past_newest() {
  const std::optional<Seen> newest = std::exchange(unsampled_, std::nullopt);
  if (!newest) return;
  const Nanos ticks = 2 * Nanos{1s} / description_.rate_hz + 1ns;
  hvt_source_clock_sample(source_, HVT_UNKNOWN_TIME, raw(newest->ticks) + 1, (newest->time + ticks).count());
}

void RingSource::count_lost(uint32_t count) {
  troubles_.lost += count;
  if (count > 0) hvt_lane_lost(lane_, count);
}

void RingSource::write(const RingRecord& record) {
  const EventType& type = types_[record.event];
  count_lost(record.lost_before);
  if (type.event == nullptr) return hvt_lane_lost(lane_, 1);
  std::array<hvt_value, HVT_DSP_MAX_VALUES> values{};
  for (size_t i = 0; i < type.fields.size(); ++i) values[i] = widen(record.values[i], type.fields[i]);
  hvt_write(lane_, type.event, raw(record.ticks), values.data(), catching_up_ ? HVT_DEFERRED : 0);
}

void RingSource::drain() {
  const Drained drained = reader_->drain();
  const Nanos now = machine_now();
  for (const RingRecord& record : drained.records) {
    enter(record.boot);
    write(record);
    unsampled_ = {record.ticks, now};
  }
  enter(reader_->boot());
  count_lost(drained.lost_after);
  catching_up_ = false;
  troubles_.garbage_words += drained.garbage_words;
  if (drained.garbage_words > 0) {
    HVT_INSTANT("dsp", "garbage", "source", description_.name, "bytes", uint64_t{drained.garbage_words} * 4);
  }
}

// Returns whether the standing request had been answered. Leaves a new one.
bool RingSource::take_in() {
  if (replaced_ || !attach()) return false;
  const std::optional<Answer> answer = reader_->answer();
  const auto sample = [&] {
    hvt_source_clock_sample(source_, answer->asked.count(), raw(answer->ticks), answer->seen.count());
    last_answer_ = answer->seen;
  };
  // The SDK follows one counter at a time, and the records say where the next one begins.
  const bool same_boot = answer && answer->boot == boot_;
  if (same_boot) sample();
  drain();
  if (answer && !same_boot && answer->boot == boot_) sample();
  reader_->ask();
  return answer.has_value();
}

bool RingSource::poll() {
  std::unique_lock lock(mutex_);
  const bool recording = source_ != nullptr;
  if (recording) take_in();
  if (replaced_) return false;
  lock.unlock();
  std::this_thread::sleep_for(recording ? kPollPeriod : kIdlePollPeriod);
  return true;
}

void RingSource::watch_silence(bool answered) {
  const Nanos quiet = machine_now() - last_answer_;
  if (silent_ == (!answered && quiet > kSilence)) return;
  silent_ = !silent_;
  troubles_.silences += silent_ ? 1 : 0;
  if (silent_) {
    HVT_INSTANT("dsp", "silent", "source", description_.name, "since_ns", quiet.count());
  } else {
    HVT_INSTANT("dsp", "answering", "source", description_.name);
  }
}

void RingSource::flush() {
  const std::lock_guard lock(mutex_);
  const Nanos began = machine_now();
  take_in();
  int answers = 0;
  for (Nanos asked = began, now = began;
       reader_ && answers < kRoundTripsInFlush && now < began + kFlushPatience; now = machine_now()) {
    if (reader_->answered()) {
      answers += take_in() ? 1 : 0;
      asked = now;
    } else if (now - asked < kSpin) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
  if (answers == 0) take_in();

  sample_past_newest();
  // With no answer, it may be in the middle of a record. That gets one more round.
  if (answers == 0) hvt_source_watermark_at(source_, previous_flush_.count());
  previous_flush_ = began;
  watch_silence(answers > 0);
}

void RingSource::disable() {
  const std::lock_guard lock(mutex_);
  const auto tell = [&](uint64_t count, const std::string& what) {
    if (count > 0) warn(description_.name + ": " + what + " (" + format_count(count) + ")");
  };
  tell(troubles_.lost, troubles_.garbage_words > 0
                           ? "records were lost to garbage or to a full ring"
                           : "records were lost to a full ring; give the firmware a larger region");
  tell(troubles_.garbage_words * 4, "bytes of its ring were garbage; check its cache hooks and stray writes");
  tell(troubles_.rebuilds, "its region was rebuilt or overwritten; records unread then cannot be counted");
  tell(troubles_.silences,
       "it went a second without answering: it hung, slept, or does not call hvt_dsp_poll");
  troubles_ = {};
  source_ = nullptr;
  reader_.reset();
  from_ = RingReader::From::kNow;
  silent_ = false;
}

RingFollower::RingFollower(const std::string& spec) : region_(spec) {
  std::optional<Description> description = Description::read(region_);
  found_ = description.has_value();
  if (description) {
    source_.emplace(region_, std::move(*description), RingReader::From::kNow);
  } else {
    inform("waiting for a firmware to set up '" + spec + "'");
  }
}

RingFollower::~RingFollower() {
  if (!found_)
    warn("no firmware set up '" + region_.spec() + "'; check the offset, and that it calls hvt_dsp_init");
}

void RingFollower::step() {
  if (source_ && source_->poll()) return;
  source_.reset();
  try {
    if (std::optional<Description> description = Description::read(region_)) {
      found_ = true;
      source_.emplace(region_, std::move(*description), RingReader::From::kBoot);
    }
  } catch (const Error& error) {
    // The next boot may mend it.
    if (std::exchange(last_problem_, error.what()) != error.what()) warn(last_problem_);
  }
  std::this_thread::sleep_for(kPollPeriod);
}

}  // namespace hvtrace::dsp
