#include "export/fxt_sink.hpp"

#include "base/text.hpp"
#include "export/fxt_format.hpp"
#include "export/json_text.hpp"
#include "export/thread_sink.hpp"
#include "export/time_shift.hpp"

namespace hvtrace {
namespace {

constexpr size_t kStringSlots = fxt::kInlineString - 1;
// What a record needs besides the text of its arguments: a header, a time, a thread, a tail and 15 numbers.
constexpr size_t kFixedWords = 5 + 2 * fxt::kMaxArguments;

void append_text(std::vector<Word>& words, std::string_view text) {
  const size_t start = words.size();
  words.resize(start + words_for(text.size()));
  std::copy(text.begin(), text.end(), reinterpret_cast<char*>(words.data() + start));
}

class FxtSink final : public ThreadSink {
 public:
  explicit FxtSink(OutputFile file) : ThreadSink(std::move(file)) {}

  void finish() override {
    start();
    flush();
  }

 private:
  // Readers go by a record's length, so they skip the words that ours have at the end: here what was added to
  // all times, and in a counter its bound.
  void start() {
    if (shift_) return;
    shift_ = shift_for(catalog().trace(), path());
    emit({fxt::kMagic});
    std::vector<Word> provider{fxt::kMetadata | fxt::kProviderInfo << 16 | Word{1} << 20 |
                               Word{fxt::kOwnProvider.size()} << 52};
    append_text(provider, fxt::kOwnProvider);
    emit(provider);
    emit({fxt::kMetadata | fxt::kProviderSection << 16 | Word{1} << 20});
    std::vector<Word> initialization{fxt::kInitialization, 1'000'000'000};
    if (shift_ != 0ns) initialization.push_back(Value(*shift_).slot);
    emit(initialization);
  }

  // The format has no time before 0.
  Word ticks_of(Nanos time) const { return raw(as_ticks(std::max(time + shift_.value_or(0ns), 0ns))); }

  // Fills in the length.
  void emit(const std::vector<Word>& words) {
    const Word header = words.front() | words.size() << 4;
    out.append(reinterpret_cast<const char*>(&header), sizeof header);
    out.append(reinterpret_cast<const char*>(words.data() + 1), (words.size() - 1) * sizeof(Word));
  }

  // A full table starts over, between records: entries may be redefined.
  void begin_record() {
    start();
    if (strings_.size() + 2 * fxt::kMaxArguments > kStringSlots) strings_.clear();
    record_.assign(1, 0);
    arguments_ = 0;
  }

  Word intern(const std::string& name) {
    if (name.empty()) return 0;
    const auto [entry, is_new] = strings_.try_emplace(name, strings_.size() + 1);
    if (is_new) {
      const std::string text = valid_utf8(std::string_view(name).substr(0, kMaxStringBytes));
      std::vector<Word> words{fxt::kString | entry->second << 16 | text.size() << 32};
      append_text(words, text);
      emit(words);
    }
    return entry->second;
  }

  void add_number(const std::string& name, fxt::ArgumentType type, Word value) {
    record_.insert(record_.end(), {type | 2 << 4 | intern(name) << 16, value});
    ++arguments_;
  }

  void add_text(const std::string& name, std::string_view bytes) {
    const size_t room =
        (fxt::kMaxWords - std::min(fxt::kMaxWords, record_.size() + kFixedWords)) * sizeof(Word);
    std::string text = valid_utf8(bytes);
    // The cut may leave a broken character, whose replacement takes 3 bytes.
    if (text.size() > room) text = room < 3 ? "" : valid_utf8(std::string_view(text).substr(0, room - 3));
    const Word reference = text.empty() ? 0 : fxt::kInlineString | text.size();
    record_.push_back(fxt::kText | (1 + words_for(text.size())) << 4 | intern(name) << 16 | reference << 32);
    append_text(record_, text);
    ++arguments_;
  }

  void add_field(const Item& item, size_t index) {
    const Field& field = item.schema.fields[index];
    const Word slot = item.event.payload[index];
    const bool counter = item.kind == EventKind::kCounter;
    if (counter && field.type > FieldType::kBool) return;
    if (has_tail(field.type)) {
      const std::string_view bytes = item.event.text(item.schema, index);
      add_text(field.name, field.type == FieldType::kBytes ? to_hex(bytes) : bytes);
    } else if (const auto symbol = counter ? std::nullopt : field.symbol_for(slot)) {
      add_text(field.name, *symbol);
    } else if (field.type == FieldType::kBool && !counter) {
      record_.push_back(fxt::kBool | 1 << 4 | intern(field.name) << 16 | (slot != 0 ? Word{1} << 32 : 0));
      ++arguments_;
    } else {
      const bool is_signed = field.type == FieldType::kInt || field.type == FieldType::kTime;
      add_number(field.name,
                 field.type == FieldType::kFloat     ? fxt::kDouble
                 : field.type == FieldType::kAddress ? fxt::kPointer
                 : is_signed                         ? fxt::kInt64
                                                     : fxt::kUint64,
                 slot);
    }
  }

  // Those beyond the format's limit share one text argument.
  void add_arguments(const Item& item) {
    const bool counter = item.kind == EventKind::kCounter;
    if (item.event.error != 0ns && !counter) {
      add_number(item.kind == EventKind::kEnd ? "end_error_ns" : "error_ns", fxt::kInt64,
                 Value(item.event.error).slot);
    }
    const size_t count = item.schema.fields.size();
    std::string more;
    for (size_t i = item.kind == EventKind::kSpan ? 1 : 0; i < count; ++i) {
      if (item.schema.fields[i].type == FieldType::kFlow && item.event.payload[i] == 0) continue;
      if (more.empty() && (arguments_ + 1 < fxt::kMaxArguments || i + 1 == count)) {
        add_field(item, i);
      } else {
        more.append(more.empty() ? "" : " ").append(item.schema.fields[i].name).append("=");
        append_value(more, item.event, item.schema, i, false);
      }
    }
    if (!more.empty() && !counter) add_text("more", more);
  }

  void name_object(fxt::ObjectType type, uint64_t id, const std::string& name, uint64_t owner) {
    begin_record();
    record_.push_back(id);
    if (type == fxt::kThreadObject) add_number("process", fxt::kObjectId, owner);
    record_[0] = fxt::kObject | type << 16 | intern(name) << 24 | arguments_ << 40;
    emit(record_);
  }
  void name_process(uint64_t pid, const std::string& name) override {
    name_object(fxt::kProcessObject, pid, name, 0);
  }
  void name_thread(Place place, const std::string& name) override {
    name_object(fxt::kThreadObject, place.tid, name, place.pid);
  }

  void add(const Item& item) override {
    constexpr std::array<fxt::EventType, 5> kTypes{fxt::kInstant, fxt::kBegin, fxt::kEnd, fxt::kComplete,
                                                   fxt::kCounter};
    begin_record();
    const Word time = ticks_of(item.event.time);
    record_.insert(record_.end(), {time, item.place.pid, item.place.tid});
    add_arguments(item);
    if (item.kind == EventKind::kSpan) record_.push_back(ticks_of(item.event.time + item.event.duration()));
    if (item.kind == EventKind::kCounter) record_.push_back(0);
    if (item.kind == EventKind::kCounter && item.event.error != 0ns)
      record_.push_back(Value(item.event.error).slot);
    const Word names = intern(item.schema.category) << 32 | intern(item.schema.name) << 48;
    record_[0] = fxt::kEvent | kTypes.at(raw(item.kind)) << 16 | arguments_ << 20 | names;
    emit(record_);
    if (item.flow == Flow::kNone) return;
    const fxt::EventType type = item.flow == Flow::kStarts ? fxt::kFlowBegin : fxt::kFlowStep;
    emit({fxt::kEvent | type << 16 | names, time, item.place.pid, item.place.tid, item.flow_id});
  }

  std::unordered_map<std::string, Word> strings_;
  std::optional<Nanos> shift_;  // Empty until the first record.
  std::vector<Word> record_;
  Word arguments_ = 0;
};

}  // namespace

std::unique_ptr<Sink> make_fxt_sink(OutputFile file) { return std::make_unique<FxtSink>(std::move(file)); }

}  // namespace hvtrace
