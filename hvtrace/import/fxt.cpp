// The Fuchsia trace format.
#include "base/error.hpp"
#include "export/fxt_format.hpp"
#include "import/async_slices.hpp"
#include "import/importers.hpp"
#include "import/places.hpp"

namespace hvtrace::import {
namespace {

struct BadRecord {
  const char* why;
};

constexpr uint64_t bits(uint64_t word, int first, int last) {
  return word >> first & ((uint64_t{2} << (last - first)) - 1);
}

// The rest of a record. Reading past its end throws BadRecord.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }
  Word word() { return load<Word>(text(sizeof(Word)), 0); }
  std::string_view text(size_t size) {
    const size_t padded = words_for(size) * sizeof(Word);
    if (padded > bytes_.size()) throw BadRecord{"the record is too short for what it holds"};
    return std::exchange(bytes_, bytes_.substr(padded)).substr(0, size);
  }

 private:
  std::string_view bytes_;
};

class FxtImporter {
 public:
  explicit FxtImporter(Stage& stage) : stage_(stage), machine_(stage.machine()), async_(stage) {}

  void add(Word header, Cursor body) {
    const bool may_be_its_flow = bits(header, 0, 3) == fxt::kEvent && bits(header, 16, 19) >= fxt::kFlowBegin;
    if (!may_be_its_flow) add_held();
    switch (bits(header, 0, 3)) {
      case fxt::kMetadata:
        return add_metadata(header, body);
      case fxt::kInitialization:
        provider_->rate = {body.word(), 1};
        if (!provider_->rate.valid()) throw Error("its tick rate is impossible; record it again");
        if (stage_.is_own_export && !body.empty()) stage_.clock.origin = -nanos_in(body);
        return;
      case fxt::kString:
        // One byte more than a record keeps, so that the cut is noticed.
        stage_.set_name(provider_->strings, bits(header, 16, 30),
                        body.text(bits(header, 32, 46)).substr(0, kMaxStringBytes + 1));
        return;
      case fxt::kThread:
        if (provider_->threads.insert_or_assign(bits(header, 16, 23), thread(0, body)).second)
          stage_.count_name(0);
        return;
      case fxt::kEvent:
        return add_event(header, body);
      case fxt::kObject:
        return add_object(header, body);
      case fxt::kScheduling:
        return add_scheduling(header, body);
      case fxt::kLog: {
        const Staged record = start_record(bits(header, 32, 39), body);
        draft_.start("log", "message", EventKind::kInstant);
        draft_.add_text("text", body.text(bits(header, 16, 30)));
        return stage_.add(record, draft_);
      }
      default:
        ++passed_over_;
    }
  }

  void finish() {
    add_held();
    async_.finish();
    for (Stage::Source& source : stage_.sources) {
      if (const auto name = processes_.find(source.info.pid); name != processes_.end())
        source.info.name = name->second;
    }
    if (overflowed_)
      stage_.lose(stage_.empty() ? Stamp{} : stage_.last(), lane_of({}), 0, "a provider's buffer filled");
    if (passed_over_ > 0)
      stage_.warn(std::to_string(passed_over_) +
                  " blobs, samples and other records that are no events were passed over");
  }

 private:
  struct Thread {
    Pid pid = kNoPid;
    Tid tid = kNoTid;
  };
  struct Provider {
    Rate rate;
    std::unordered_map<uint64_t, std::string> strings;
    std::unordered_map<uint64_t, Thread> threads;
  };

  void add_metadata(Word header, Cursor& body) {
    const uint64_t type = bits(header, 16, 19);
    if (type == fxt::kProviderInfo && body.text(bits(header, 52, 59)) == fxt::kOwnProvider)
      stage_.is_own_export = true;
    if (type == fxt::kProviderInfo || type == fxt::kProviderSection) {
      const auto [entry, is_new] = providers_.try_emplace(bits(header, 20, 51));
      if (is_new) stage_.count_name(sizeof(Provider));
      provider_ = &entry->second;
    }
    if (type != fxt::kProviderEvent || bits(header, 52, 55) != 0) return;
    // It has no time of its own, and follows its provider's last record.
    overflowed_ = !latest_;
    if (latest_) stage_.lose(latest_->stamp, latest_->lane, 0, "a provider's buffer filled");
  }

  std::string_view string(uint64_t reference, Cursor& body) const {
    if (reference == 0) return {};
    if ((reference & fxt::kInlineString) != 0) return body.text(reference & ~fxt::kInlineString);
    const auto found = provider_->strings.find(reference);
    if (found == provider_->strings.end())
      throw BadRecord{"the record names a string that was never defined"};
    return found->second;
  }

  Thread thread(uint64_t reference, Cursor& body) const {
    if (reference == 0) return {Pid{fold_id(body.word())}, Tid{fold_id(body.word())}};
    const auto found = provider_->threads.find(reference);
    if (found == provider_->threads.end())
      throw BadRecord{"the record names a thread that was never defined"};
    return found->second;
  }

  // The first provider to give a time sets the file's rate, and the others are scaled to it.
  int64_t in_file_ticks(Int128 ticks) {
    if (!std::exchange(has_rate_, true)) stage_.clock.rate = rate_ = provider_->rate;
    const Int128 scaled =
        rate_.ticks == provider_->rate.ticks ? ticks : ticks * rate_.ticks / provider_->rate.ticks;
    if (scaled > kNever.count() || scaled < -kNever.count())
      throw BadRecord{"the record's time is out of range"};
    return static_cast<int64_t>(scaled);
  }

  Stamp stamp(Cursor& body) {
    const auto unwrapped = unwrapper_.next(reading_ = body.word());
    if (!unwrapped) throw BadRecord{"the record's time is out of range"};
    return Stamp{in_file_ticks(raw(*unwrapped))};
  }

  LaneId lane_of(Thread owner) {
    return stage_.lane(stage_.source(machine_, stem_, SourceRole::kProcess, owner.pid), {}, raw(owner.tid));
  }

  Staged start_record(uint64_t thread_reference, Cursor& body, bool async = false) {
    const Stamp time = stamp(body);
    Thread owner = thread(thread_reference, body);
    if (async) owner.tid = kNoTid;
    return latest_.emplace(Staged{time, lane_of(owner), {}, owner.tid});
  }

  static Nanos nanos_in(Cursor& body) { return as_nanos(std::min(Ticks{body.word()}, as_ticks(kNever))); }

  // Returns the bound that our own export gives.
  Nanos add_arguments(uint64_t count, Cursor& body) {
    Nanos error{};
    for (; count > 0; --count) {
      const Word header = body.word();
      if (bits(header, 4, 15) == 0) throw BadRecord{"an argument has no length"};
      Cursor rest(body.text((bits(header, 4, 15) - 1) * sizeof(Word)));
      const std::string_view name = string(bits(header, 16, 31), rest);
      const uint64_t type = bits(header, 0, 3);
      if (type == fxt::kInt64 && (name == "error_ns" || name == "end_error_ns")) {
        error = nanos_in(rest);
      } else {
        add_argument(name, type, header >> 32, rest);
      }
    }
    return error;
  }

  void add_argument(std::string_view name, uint64_t type, uint64_t small, Cursor& rest) {
    switch (type) {
      case fxt::kNull:
        return draft_.add_text(name, "");
      case fxt::kInt32:
        return draft_.add(name, FieldType::kInt, static_cast<int32_t>(small));
      case fxt::kUint32:
        return draft_.add(name, FieldType::kUint, small);
      case fxt::kInt64:
        return draft_.add(name, FieldType::kInt, rest.word());
      case fxt::kUint64:
        return draft_.add(name, stage_.is_own_export && name == "flow" ? FieldType::kFlow : FieldType::kUint,
                          rest.word());
      case fxt::kObjectId:
        return draft_.add(name, FieldType::kUint, rest.word());
      case fxt::kDouble:
        return draft_.add(name, FieldType::kFloat, rest.word());
      case fxt::kText:
        return draft_.add_text(name, string(small & 0xffff, rest));
      case fxt::kPointer:
        return draft_.add(name, FieldType::kAddress, rest.word());
      case fxt::kBool:
        return draft_.add(name, FieldType::kBool, small & 1);
      case fxt::kBlob:
        return draft_.add(name, FieldType::kBytes, rest.text(small));
      default:
        return;
    }
  }

  void add_event(Word header, Cursor& body) {
    const uint64_t type = bits(header, 16, 19);
    if (type > fxt::kFlowEnd) throw BadRecord{"the event is of no known kind"};
    const EventKind kind = type == fxt::kCounter                             ? EventKind::kCounter
                           : type == fxt::kComplete                          ? EventKind::kSpan
                           : type == fxt::kBegin || type == fxt::kAsyncBegin ? EventKind::kBegin
                           : type == fxt::kEnd || type == fxt::kAsyncEnd     ? EventKind::kEnd
                                                                             : EventKind::kInstant;
    Staged record =
        start_record(bits(header, 24, 31), body, type >= fxt::kAsyncBegin && type <= fxt::kAsyncEnd);
    const std::string_view category = string(bits(header, 32, 47), body);
    const std::string_view name = string(bits(header, 48, 63), body);
    draft_.start(category, name, kind);
    record.error = add_arguments(bits(header, 20, 23), body);
    if (type == fxt::kComplete) {
      const uint32_t width = stage_.options().bits;
      draft_.set_duration(in_file_ticks((body.word() - reading_) & (UINT64_MAX >> (64 - width))));
    } else if (type == fxt::kCounter && !body.empty()) {
      if (const Word id = body.word(); id != 0)
        draft_.rename(category, series_name(name, std::to_string(id)));
      if (stage_.is_own_export && !body.empty()) record.error = nanos_in(body);
    } else if (type >= fxt::kFlowBegin) {
      return add_flow(record, body.text(sizeof(Word)));
    } else if (type == fxt::kAsyncBegin || type == fxt::kAsyncEnd) {
      return async_.add(record, draft_, body.text(sizeof(Word)));
    }
    if (type != fxt::kBegin && type != fxt::kComplete) return stage_.add(record, draft_);
    held_ = record;
    std::swap(draft_, held_draft_);
  }

  // A flow event that repeats the slice before it only gives that slice its flow.
  void add_flow(const Staged& record, std::string_view id) {
    const bool repeats = held_ && held_->stamp == record.stamp && held_->lane == record.lane &&
                         held_draft_.name() == draft_.name() && held_draft_.category() == draft_.category();
    const Word flow = stage_.is_own_export ? load<Word>(id, 0) : private_flow(stage_, "", id);
    if (repeats && !held_draft_.find("flow", false)) held_draft_.add("flow", FieldType::kFlow, flow);
    add_held();
    if (repeats) return;
    draft_.add("flow", FieldType::kFlow, flow);
    stage_.add(record, draft_);
  }

  void add_held() {
    if (held_) stage_.add(*held_, held_draft_);
    held_.reset();
  }

  void add_object(Word header, Cursor& body) {
    const int32_t id = fold_id(body.word());
    const std::string name(string(bits(header, 24, 39), body).substr(0, kMaxNameBytes));
    draft_.start("", "", EventKind::kInstant);
    add_arguments(bits(header, 40, 43), body);
    if (bits(header, 16, 23) == fxt::kProcessObject) stage_.set_name(processes_, Pid{id}, name);
    if (bits(header, 16, 23) != fxt::kThreadObject) return;
    const auto owner = draft_.find("process", false);
    stage_.name_thread(machine_, {Tid{id}, owner ? Pid{fold_id(owner->slot)} : kNoPid, name});
    stage_.set_name(threads_, Tid{id}, name);
  }

  std::string_view name_of(Tid tid) const {
    const auto found = threads_.find(tid);
    return found != threads_.end() ? found->second : std::string_view();
  }

  void add_scheduling(Word header, Cursor& body) {
    enum Type : uint64_t { kOldSwitch, kSwitch, kWakeup };
    const uint64_t type = bits(header, 60, 63);
    if (type > kWakeup) throw BadRecord{"the scheduling record is of no known kind"};
    const Stamp time = stamp(body);
    const auto cpu = static_cast<uint32_t>(type == kOldSwitch ? bits(header, 16, 23) : bits(header, 20, 35));
    const Tid first = type == kOldSwitch ? thread(bits(header, 28, 35), body).tid : Tid{fold_id(body.word())};
    const LaneId lane =
        stage_.lane(stage_.source(machine_, "kernel", SourceRole::kKernel), {LaneKind::kCpu, "", cpu});
    if (type == kWakeup) {
      draft_.start("sched", "sched_waking", EventKind::kInstant);
      draft_.add_text("comm", name_of(first));
      draft_.add("pid", FieldType::kInt, raw(first));
      draft_.add("prio", FieldType::kInt, 0);
      draft_.add("target_cpu", FieldType::kInt, cpu);
      return stage_.add({time, lane, {}, running_.try_emplace(cpu, Tid{0}).first->second}, draft_);
    }
    const Tid next = running_[cpu] =
        type == kOldSwitch ? thread(bits(header, 36, 43), body).tid : Tid{fold_id(body.word())};
    start_zircon_switch(draft_, {first, name_of(first), type == kOldSwitch ? bits(header, 44, 51) : 0},
                        type == kOldSwitch ? bits(header, 24, 27) : bits(header, 36, 39),
                        {next, name_of(next), type == kOldSwitch ? bits(header, 52, 59) : 0});
    if (type == kSwitch) add_arguments(bits(header, 16, 19), body);
    stage_.add({time, lane, {}, first}, draft_);
  }

  Stage& stage_;
  MachineId machine_;
  std::string stem_ = stage_.options().stem();
  AsyncSlices async_;
  Unwrapper unwrapper_{stage_};
  // The latest begin or span, which waits for a flow event of its own.
  std::optional<Staged> held_;
  Draft held_draft_;
  Draft draft_;
  std::map<uint64_t, Provider> providers_;
  Provider* provider_ = &providers_[0];
  std::map<Pid, std::string> processes_;
  std::map<Tid, std::string> threads_;
  std::map<uint32_t, Tid> running_;  // By CPU.
  Rate rate_;
  bool has_rate_ = false;
  Word reading_ = 0;  // The time of this record, as it stands in the file.
  std::optional<Staged> latest_;
  bool overflowed_ = false;
  uint64_t passed_over_ = 0;
};

// False if the file ends first.
bool skip_words(ByteStream& bytes, uint64_t words) {
  for (uint64_t part = 0; words > 0; words -= part) {
    part = std::min<uint64_t>(words, fxt::kMaxWords);
    if (bytes.take(part * sizeof(Word)).size() < part * sizeof(Word)) return false;
  }
  return true;
}

}  // namespace

void import_fxt(ByteStream& bytes, Stage& stage) {
  FxtImporter importer(stage);
  for (std::string_view head; !(head = bytes.peek(sizeof(Word))).empty();) {
    const auto where = [start = bytes.offset()] { return "byte " + std::to_string(start); };
    const Word header = head.size() < sizeof(Word) ? 0 : load<Word>(head, 0);
    const bool large = bits(header, 0, 3) == fxt::kLarge;
    const uint64_t words = bits(header, 4, large ? 35 : 15);
    const std::string_view record = large ? std::string_view() : bytes.take(words * sizeof(Word));
    if (words == 0 || (large ? !skip_words(bytes, words) : record.size() < words * sizeof(Word))) {
      stage.reject(where(), "the file is cut short or damaged here, and nothing after it can be read");
      break;
    }
    try {
      importer.add(header, Cursor(large ? record : record.substr(sizeof(Word))));
    } catch (const BadRecord& bad) {
      stage.reject(where(), bad.why);
    }
  }
  importer.finish();
}

}  // namespace hvtrace::import
