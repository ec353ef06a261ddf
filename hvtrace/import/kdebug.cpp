// XNU's kdebug, as a RAW file of version 1 or 2.
#include <fmt/core.h>

#include "base/error.hpp"
#include "import/importers.hpp"
#include "import/places.hpp"

namespace hvtrace::import {
namespace {

constexpr uint32_t kVersion1 = 0x55aa0101;
constexpr uint32_t kVersion2 = 0x55aa0200;
constexpr size_t kThreadBytes = 32;
constexpr size_t kRecordBytes = 64;
constexpr size_t kSmallPageBytes = 4096;
constexpr size_t kLargePageBytes = 16'384;

enum DebugId : uint32_t {
  kNewThread = 0x07000004,
  kLostEvents = 0x07020008,
  kRetrogradeEvents = 0x07020014,
  kPastEvents = 0x07020018,
};

std::string category_of(uint32_t id) {
  static const std::map<uint32_t, std::string_view> kClasses{
      {1, "mach"},         {2, "network"},    {3, "fsystem"},  {4, "bsd"},       {5, "iokit"},
      {6, "drivers"},      {7, "trace"},      {8, "dlil"},     {9, "pthread"},   {10, "corestorage"},
      {11, "cg"},          {12, "monotonic"}, {20, "misc"},    {30, "security"}, {31, "dyld"},
      {32, "qt"},          {33, "apps"},      {34, "launchd"}, {37, "perf"},     {38, "importance"},
      {40, "bank"},        {41, "xpc"},       {42, "atm"},     {43, "ariadne"},  {44, "daemon"},
      {45, "energytrace"}, {46, "dispatch"},  {49, "img"},     {51, "umalloc"},  {53, "turnstile"}};
  const auto known = kClasses.find(id >> 24);
  return known != kClasses.end() ? std::string(known->second) : fmt::format("class{}", id >> 24);
}

class KdebugImporter {
 public:
  KdebugImporter(ByteStream& bytes, Stage& stage)
      : bytes_(bytes),
        stage_(stage),
        machine_(stage.machine()),
        source_(stage.source(machine_, "kdebug", SourceRole::kKernel)) {}

  void read() {
    const uint32_t threads = read_header();
    for (uint32_t i = 0; i < threads; ++i) {
      const std::string_view entry = take(kThreadBytes);
      // Entries of zeros fill the map.
      if (load<uint64_t>(entry, 0) == 0) continue;
      stage_.name_thread(machine_, {Tid{fold_id(load<uint64_t>(entry, 0))}, Pid{load<int32_t>(entry, 8)},
                                    std::string(until_nul(entry.substr(12)))});
    }
    skip_padding();
    for (std::string_view record; !(record = bytes_.take(kRecordBytes)).empty();) {
      if (record.size() < kRecordBytes)
        return stage_.reject(where(record), "the file ends in the middle of this record");
      add(record);
    }
  }

 private:
  std::string where(std::string_view record) const {
    return "byte " + std::to_string(bytes_.offset() - record.size());
  }

  std::string_view take(size_t size) {
    const std::string_view taken = bytes_.take(size);
    if (taken.size() < size) throw Error("it ends inside its kdebug header; copy it again");
    return taken;
  }

  // Returns the length of the thread map.
  uint32_t read_header() {
    const auto version = load<uint32_t>(take(4), 0);
    if (version != kVersion1 && version != kVersion2) {
      throw Error("only kdebug RAW files of versions 1 and 2 can be read; record it in that form");
    }
    const std::string_view header = take((version == kVersion1 ? 24 : 288) - 4);
    stage_.clock.rate.reset();
    if (version == kVersion2) {
      if ((load<uint32_t>(header, 16) & 1) == 0)
        throw Error("it is from a 32-bit kernel; only 64-bit ones can be read");
      if (const Rate rate{load<uint64_t>(header, 20), 1}; rate.valid()) stage_.clock.rate = rate;
    }
    return load<uint32_t>(header, 0);
  }

  // The records start at a page boundary, and the file does not say how large a page is. The padding is a CPU
  // map, if any, and then zeros; no record has a time of zero.
  void skip_padding() {
    const std::string_view head = bytes_.peek(8);
    const uint64_t to_boundary = -bytes_.offset() % kLargePageBytes;
    uint64_t map_bytes = 0;
    if (head.size() >= 8 && load<uint32_t>(head, 0) == kVersion1)
      map_bytes = 8 + uint64_t{16} * load<uint32_t>(head, 4);
    if (map_bytes <= to_boundary + kLargePageBytes) bytes_.take(map_bytes);
    bytes_.take(-bytes_.offset() % kSmallPageBytes);
    while (bytes_.peek(8).starts_with(std::string_view("\0\0\0\0\0\0\0\0", 8))) bytes_.take(kRecordBytes);
  }

  void add(std::string_view bytes) {
    const auto argument = [&](size_t index) { return load<uint64_t>(bytes, 8 + 8 * index); };
    const auto id = load<uint32_t>(bytes, 48);
    const auto cpu = load<uint32_t>(bytes, 52);
    if (load<uint64_t>(bytes, 0) == 0 && id == 0) return;
    const auto reading = unwrapper_.next(load<uint64_t>(bytes, 0));
    if (!reading) return stage_.reject(where(bytes), "the record's time is out of range");
    const LaneId on_cpu = stage_.lane(source_, {LaneKind::kCpu, "", cpu});
    const Stamp stamp = clocks_.try_emplace(cpu, stage_).first->second.in_order(on_cpu, *reading);
    const uint32_t event = id & ~3U;
    if (event == kLostEvents) return stage_.lose(stamp, on_cpu, 0, "a kdebug buffer wrapped");
    if (event == kRetrogradeEvents) return stage_.mark(Marker::kRetrograde, stamp, on_cpu, {1, argument(1)});
    if (event == kPastEvents) return stage_.mark(Marker::kLate, stamp, on_cpu, {0, argument(0)});
    if (event == kNewThread) {
      stage_.name_thread(machine_, {Tid{fold_id(argument(0))}, Pid{fold_id(argument(1))}, ""}, stamp);
    }

    // A thread may move to another CPU inside a slice, so its records go on a lane of its own.
    const Tid tid{fold_id(load<uint64_t>(bytes, 40))};
    const auto [schema, is_new] = schemas_.try_emplace(id);
    if (is_new) schema->second = add_schema(id);
    stage_.add_values({stamp, stage_.lane(source_, {}, raw(tid)), schema->second, tid},
                      std::array<Value, 5>{cpu, argument(0), argument(1), argument(2), argument(3)});
  }

  SchemaId add_schema(uint32_t id) {
    if (schemas_.size() > kMaxSchemasPerSource)
      throw Error("it has more than 65,535 debug ids; it may be damaged");
    const EventKind kind = id % 4 == 1   ? EventKind::kBegin
                           : id % 4 == 2 ? EventKind::kEnd
                                         : EventKind::kInstant;
    Schema schema{category_of(id), fmt::format("0x{:08x}", id & ~3U), kind};
    for (const char* name : {"cpu", "arg1", "arg2", "arg3", "arg4"})
      schema.fields.push_back({name, FieldType::kUint});
    return stage_.add_schema(std::move(schema));
  }

  ByteStream& bytes_;
  Stage& stage_;
  MachineId machine_;
  SourceId source_;
  Unwrapper unwrapper_{stage_};
  std::unordered_map<uint32_t, WriterClock> clocks_;  // By CPU.
  std::unordered_map<uint32_t, SchemaId> schemas_;    // By debug id.
};

}  // namespace

void import_kdebug(ByteStream& bytes, Stage& stage) { KdebugImporter(bytes, stage).read(); }

}  // namespace hvtrace::import
