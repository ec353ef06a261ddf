#include "export/parquet_sink.hpp"

#include "export/parquet/host_names.hpp"
#include "export/parquet/table.hpp"
#include "export/text_sink.hpp"

namespace hvtrace {
namespace columns {
namespace {

constexpr Column kRecordColumns[] = {
    {"err", Type::kLong},      {"host", Type::kText}, {"machine", Type::kText},  {"source", Type::kText},
    {"kind", Type::kText},     {"name", Type::kText}, {"cpu", Type::kInt},       {"lane", Type::kText},
    {"pid", Type::kInt},       {"tid", Type::kInt},   {"comm", Type::kText},     {"dur", Type::kLong},
    {"flow", Type::kUnsigned}, {"late", Type::kBool}, {"deferred", Type::kBool}, {"args", Type::kText}};

class RecordTable final : public Consumer {
 public:
  RecordTable(OutputFile file, const std::string& host) : file_(std::move(file)), hosts_(catalog(), host) {}

  void flush() override { encoder_.take_answers(); }
  void finish() override {
    table().end();
    encoder_.catch_up();
  }

 private:
  using KnownText = Table::KnownText;
  static constexpr size_t kRecentThreads = 1024;
  static constexpr int kRecentArgumentBits = 12;
  // Enough for the scheduler's events, which repeat most.
  static constexpr size_t kMostRecentWords = 12;

  struct Lane {
    KnownText machine;
    KnownText source;
    KnownText name;
  };
  struct Shape {
    KnownText kind;
    KnownText name;
    std::optional<size_t> flow;
    bool is_span;
  };
  struct Thread {
    Tid tid = kNoTid;
    SourceId source{UINT32_MAX};
    Pid pid = kNoPid;
    KnownText name{};
  };
  struct Arguments {
    SchemaId schema{UINT32_MAX};
    KnownText text{};
    std::array<Word, kMostRecentWords> payload{};
  };

  Table& table() {
    if (!table_) table_.emplace(encoder_, file_.share(), kRecordColumns, catalog().trace());
    return *table_;
  }

  void define(const Definition& definition) override {
    if (const auto* added = std::get_if<SchemaInfo>(&definition)) {
      const Schema& schema = added->schema;
      shapes_.push_back({{}, {}, schema.find(FieldType::kFlow), schema.kind == EventKind::kSpan});
    }
    if (const auto* renamed = std::get_if<ThreadInfo>(&definition))
      threads_[static_cast<size_t>(renamed->thread.tid) % kRecentThreads] = {};
    lanes_.resize(catalog().lanes().size());
    host_names_.resize(catalog().machines().size());
  }

  Thread& thread_of(const Event& event, SourceId source) {
    Thread& recent = threads_[static_cast<size_t>(event.tid) % kRecentThreads];
    if (recent.tid != event.tid || recent.source != source)
      recent = {event.tid, source, catalog().pid_of(event)};
    return recent;
  }

  // Equal slots give equal lengths, so no more than the event's own words need be compared.
  KnownText& arguments_of(const Event& event) {
    if (event.payload_words > kMostRecentWords) return long_arguments_ = {};
    const std::span payload(event.payload, event.payload_words);
    uint64_t hash = raw(event.schema) + 1;
    for (const Word word : payload) hash = std::rotl(hash, 23) + word;
    Arguments& recent = arguments_[hash * 0x9e3779b97f4a7c15U >> (64 - kRecentArgumentBits)];
    if (recent.schema != event.schema ||
        !std::equal(payload.begin(), payload.end(), recent.payload.begin())) {
      recent.schema = event.schema;
      recent.text = {};
      std::copy(payload.begin(), payload.end(), recent.payload.begin());
    }
    return recent.text;
  }

  void consume(std::span<const Event> events) override {
    Table& rows = table();
    const Catalog& all = catalog();
    for (const Event& event : events) {
      const LaneInfo& place = all.lane(event.lane);
      const SourceInfo& source = all.source(place.source);
      const MachineId host = hosts_.host_of(source.machine, event.time);
      Lane& lane = lanes_[raw(event.lane)];
      Shape& shape = shapes_[raw(event.schema)];
      Thread& thread = thread_of(event, source.id);
      const auto thread_name = [&] {
        const ThreadName* known = all.thread(source.machine, event.tid);
        return known != nullptr ? std::string_view(known->name) : "";
      };
      rows.add(event.time)
          .bound(event.error)
          .text(host_names_[raw(host)], [&] { return hosts_.name_of(host); })
          .text(lane.machine, [&] { return all.machine(source.machine).name; })
          .text(lane.source, [&] { return source.name; })
          .text(shape.kind, [&] { return name_of(all.schema(event.schema).kind); })
          .text(shape.name, [&] { return all.schema(event.schema).full_name(); })
          .id(place.spec.kind == LaneKind::kCpu ? static_cast<int32_t>(place.spec.cpu) : -1)
          .text(lane.name, [&] { return place.spec.kind == LaneKind::kQueue ? place.spec.name : ""; })
          .id(raw(thread.pid))
          .id(raw(event.tid))
          .text(thread.name, thread_name)
          .time(shape.is_span ? std::optional(event.duration()) : std::nullopt)
          .flow(shape.flow ? event.payload[*shape.flow] : 0)
          .flag(event.route == Route::kLate)
          .flag(event.route == Route::kDeferred)
          .text(arguments_of(event), [&] { return json_.of(event); });
    }
  }

  Encoder encoder_;
  OutputFile file_;
  std::optional<Table> table_;  // Until there is something to write, the file stays as it is.
  HostNames hosts_;
  JsonArguments json_{catalog()};
  std::vector<KnownText> host_names_;  // By machine.
  std::vector<Lane> lanes_;
  std::vector<Shape> shapes_;
  std::vector<Thread> threads_{kRecentThreads};                         // By the low bits of the id.
  std::vector<Arguments> arguments_{size_t{1} << kRecentArgumentBits};  // By a hash.
  KnownText long_arguments_;
};

}  // namespace
}  // namespace columns

std::unique_ptr<Sink> make_parquet_sink(OutputFile file, const std::string& host) {
  return std::make_unique<columns::RecordTable>(std::move(file), host);
}

}  // namespace hvtrace
