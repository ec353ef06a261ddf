// trace-cmd's files, versions 6 and 7, through libtracecmd.
#include <event-parse.h>
#include <zlib.h>

#include <unordered_set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "import/importers.hpp"
#include "import/places.hpp"
#include "import/stage_relay.hpp"
#include "import/trace_dat_cut.hpp"
#include "import/trace_dat_fields.hpp"
#include "sources/kernel/tracepoint.hpp"
#include "wire/codec.hpp"

// trace-cmd.h does not compile as C++, and leaves out the last six, which the library exports.
extern "C" {
struct tracecmd_input;
tracecmd_input* tracecmd_open(const char* file, int flags);
void tracecmd_close(tracecmd_input* handle);
void tracecmd_set_loglevel(tep_loglevel level);
tep_handle* tracecmd_get_tep(tracecmd_input* handle);
tep_record* tracecmd_read_data(tracecmd_input* handle, int cpu);
void tracecmd_free_record(tep_record* record);
int tracecmd_buffer_instances(tracecmd_input* handle);
const char* tracecmd_buffer_instance_name(tracecmd_input* handle, int index);
tracecmd_input* tracecmd_buffer_instance_handle(tracecmd_input* handle, int index);
unsigned long long tracecmd_get_traceid(tracecmd_input* handle);
int tracecmd_get_guest_cpumap(tracecmd_input* handle, unsigned long long trace_id, const char** name,
                              int* vcpus, const int** threads);
int tracecmd_cpus(tracecmd_input* handle);
const char* tracecmd_get_uname(tracecmd_input* handle);
const char* tracecmd_get_trace_clock(tracecmd_input* handle);
unsigned long tracecmd_get_flags(tracecmd_input* handle);
int tracecmd_enable_tsync(tracecmd_input* handle, bool enable);
struct tracecmd_compression_proto {
  int weight;
  const char* name;
  const char* version;
  int (*compress)(void* context, const void* in, int in_bytes, void* out, int out_bytes);
  int (*uncompress)(void* context, const void* in, int in_bytes, void* out, int out_bytes);
  unsigned (*compress_size)(void* context, unsigned bytes);
  bool (*is_supported)(const char* name, const char* version);
  void* (*new_context)();
  void (*free_context)(void* context);
};
int tracecmd_compress_proto_register(tracecmd_compression_proto* proto);
}

namespace hvtrace::import {
namespace {

constexpr int kLoadNoPlugins = 1;
constexpr unsigned long kInNanoseconds = 1 << 2;

// The library gives no reason for refusing a file, so this looks for one in its header.
[[noreturn]] void explain_refusal(const std::string& path) {
  ByteStream bytes(path);
  const std::string_view head = bytes.peek(64).substr(0, 64);
  const std::string_view version = until_nul(head.substr(std::min<size_t>(10, head.size())));
  const std::string_view compression =
      version == "7" && head.size() > 18 ? until_nul(head.substr(18)) : "none";
  if (compression != "none" && compression != "zstd" && compression != "zlib") {
    throw Error("it is compressed with " + std::string(compression) +
                ", which this libtracecmd cannot read; where it "
                "was made, run `trace-cmd convert --compression none -i FILE -o NEW` and check that no CPU "
                "is lost, or "
                "record with `--compression zstd`");
  }
  if (version != "6" && version != "7")
    throw Error("it is no trace.dat of version 6 or 7; convert it with `trace-cmd convert`");
  throw Error("libtracecmd cannot read it, so it is damaged or cut short; copy it again");
}

class BufferImporter {
 public:
  BufferImporter(tracecmd_input* buffer, const std::string& name, Stage& stage)
      : buffer_(buffer),
        formats_(tracecmd_get_tep(buffer)),
        stage_(stage),
        machine_(stage.machine()),
        source_(stage.source(machine_, name, SourceRole::kKernel)) {}

  void read(const std::set<uint32_t>& cut_cpus) {
    for (int cpu = 0; cpu < tracecmd_cpus(buffer_); ++cpu) {
      const LaneId lane = stage_.lane(source_, {LaneKind::kCpu, "", static_cast<uint32_t>(cpu)});
      Stamp previous{-kNever.count()};
      while (const Owned<tep_record, tracecmd_free_record> record{tracecmd_read_data(buffer_, cpu)}) {
        if (!add(*record, lane, previous)) {
          stage_.reject("byte " + std::to_string(record->offset),
                        "the event has no format, or does not fit it");
        }
      }
      // A CPU whose pages are missing must not pass for an idle one.
      if (cut_cpus.contains(static_cast<uint32_t>(cpu)) && !stage_.empty())
        stage_.lose(std::max(previous, stage_.first()), lane, 0, "file cut short");
    }
  }

 private:
  struct Known {
    Tracepoint tracepoint;
    FileFields fields;
    SchemaId schema;
    std::vector<std::pair<size_t, size_t>> names{};  // The fields that give a thread's id and its name.
  };

  Known* learn(std::string_view entry) {
    tep_event* event = tep_find_event(formats_, Tracepoint::type_of(entry));
    if (event == nullptr) return nullptr;
    const Tracepoint tracepoint(*event);
    Schema schema = tracepoint.schema();
    if (!schema.valid() || is_marker(schema) || !tracepoint.decode(entry, values_)) return nullptr;
    // Exit reasons are those of the machine that recorded the file, not of this one.
    if (const auto reason = schema.find("exit_reason"); reason && schema.category == "kvm") {
      const auto isa = schema.find("isa");
      const uint64_t vendor = isa ? values_[*isa].slot : 0;
      const bool is_known = vendor == raw(KvmVendor::kIntel) || vendor == raw(KvmVendor::kAmd);
      schema.fields[*reason].symbols =
          is_known ? tracepoint.exit_reasons(static_cast<KvmVendor>(vendor)) : std::vector<Symbol>();
    }
    const FileFields fields(*event, schema);
    Known known{tracepoint, fields, stage_.add_schema(schema)};
    for (const std::string prefix : {"prev_", "next_"}) {
      const auto id = schema.find(prefix + "pid");
      const auto name = schema.find(prefix + "comm");
      if (id && name && schema.fields[*name].type == FieldType::kString) known.names.emplace_back(*id, *name);
    }
    return &known_.emplace(tracepoint.type(), std::move(known)).first->second;
  }

  bool add(const tep_record& record, LaneId lane, Stamp& previous) {
    const std::string_view entry(static_cast<const char*>(record.data),
                                 static_cast<size_t>(std::max(record.size, 0)));
    if (entry.size() < Tracepoint::kCommonBytes || record.ts > static_cast<uint64_t>(kNever.count()))
      return false;
    const Stamp stamp{static_cast<int64_t>(record.ts)};
    if (record.missed_events != 0) {
      stage_.lose_before(stamp, lane, static_cast<uint64_t>(std::max(record.missed_events, 0LL)),
                         "buffer full");
    }
    if (stamp < previous) stage_.mark(Marker::kRetrograde, previous, lane, {1, raw(stamp)});
    previous = std::max(previous, stamp);

    const auto found = known_.find(Tracepoint::type_of(entry));
    Known* known = found != known_.end() ? &found->second : learn(entry);
    if (known == nullptr || !known->tracepoint.decode(entry, values_)) return false;
    known->fields.complete(record, values_);
    const Tid tid = Tracepoint::tid_of(entry);
    if (seen_.insert(tid).second && tep_is_pid_registered(formats_, raw(tid))) {
      stage_.name_thread(machine_, {tid, kNoPid, tep_data_comm_from_pid(formats_, raw(tid))});
    }
    for (const auto& [id, name] : known->names) {
      const Tid named{static_cast<int32_t>(values_[id].slot)};
      seen_.insert(named);
      stage_.name_thread(
          machine_,
          {named, kNoPid, named == Tid{0} ? "swapper" : std::string(values_[name].bytes, values_[name].slot)},
          previous);
    }
    stage_.add_values({previous, lane, known->schema, tid}, values_);
    return true;
  }

  tracecmd_input* buffer_;
  tep_handle* formats_;
  Stage& stage_;
  MachineId machine_;
  SourceId source_;
  std::unordered_map<uint16_t, Known> known_;
  std::unordered_set<Tid> seen_;
  std::vector<Value> values_;
};

bool counts_ticks(tracecmd_input* buffer) {
  const char* clock = tracecmd_get_trace_clock(buffer);
  const std::string_view name = clock != nullptr ? clock : "";
  const bool converted = (tracecmd_get_flags(buffer) & kInNanoseconds) != 0;
  return name == "uptime" || (!converted && (name == "x86-tsc" || name == "counter" || name == "ppc-tb"));
}

void describe(tracecmd_input* file, Stage& stage) {
  SystemInfo& system = stage.machines[raw(stage.machine())].system;
  system.cpus = static_cast<uint32_t>(tracecmd_cpus(file));
  const char* uname = tracecmd_get_uname(file);
  if (const auto words = split(uname != nullptr ? uname : "", " \n"); words.size() == 4) {
    system.release = words[2];
    system.architecture = words[3];
  }
  stage.clock.trace_id = tracecmd_get_traceid(file);
  // It fails if the file has no samples to shift its times by.
  stage.clock.shifted_to_host = tracecmd_enable_tsync(file, true) == 0;
}

// Debian builds the library without zlib. Where it has its own, it turns this one down.
void lend_zlib() {
  tracecmd_compression_proto zlib{};
  zlib.name = "zlib";
  zlib.version = ::zlibVersion();
  zlib.compress = [](void*, const void*, int, void*, int) { return -1; };
  zlib.uncompress = [](void*, const void* in, int in_bytes, void* out, int out_bytes) {
    auto size = static_cast<uLongf>(std::max(out_bytes, 0));
    const int code = ::uncompress(static_cast<Bytef*>(out), &size, static_cast<const Bytef*>(in),
                                  static_cast<uLong>(std::max(in_bytes, 0)));
    return code == Z_OK ? static_cast<int>(size) : -1;
  };
  zlib.compress_size = [](void*, unsigned bytes) { return static_cast<unsigned>(::compressBound(bytes)); };
  zlib.is_supported = [](const char* name, const char*) {
    return name != nullptr && std::string_view(name) == "zlib";
  };
  tracecmd_compress_proto_register(&zlib);
}

Owned<tracecmd_input, tracecmd_close> open_trace_dat(const std::string& path) {
  tep_set_loglevel(TEP_LOG_NONE);
  tracecmd_set_loglevel(TEP_LOG_NONE);
  lend_zlib();
  Owned<tracecmd_input, tracecmd_close> file{tracecmd_open(path.c_str(), kLoadNoPlugins)};
  if (!file) explain_refusal(path);
  return file;
}

// Runs in the child.
void read_trace_dat(Stage& stage, const std::string& path, const std::set<uint32_t>& cut_cpus) {
  // The child's end frees it. Closing it can crash where a damaged file was read well enough.
  tracecmd_input* opened = open_trace_dat(path).release();
  if (tep_is_file_bigendian(tracecmd_get_tep(opened))) {
    throw Error("it is from a big-endian machine; print it with `trace-cmd report -t`, and merge that");
  }
  describe(opened, stage);
  std::optional<bool> in_ticks;
  const auto read = [&](tracecmd_input* buffer, const std::string& name) {
    const uint64_t before = stage.records();
    BufferImporter(buffer, name, stage).read(buffer == opened ? cut_cpus : std::set<uint32_t>());
    if (stage.records() == before) return;
    if (std::exchange(in_ticks, counts_ticks(buffer)) == !counts_ticks(buffer)) {
      throw Error(
          "its buffers have different clocks; part them with `trace-cmd split`, or record with one -C");
    }
  };
  read(opened, "kernel");
  for (int index = 0; index < tracecmd_buffer_instances(opened); ++index) {
    const Owned<tracecmd_input, tracecmd_close> buffer{tracecmd_buffer_instance_handle(opened, index)};
    const std::string name = tracecmd_buffer_instance_name(opened, index);
    if (!buffer) throw Error("libtracecmd cannot read its buffer '" + name + "'; copy the file again");
    read(buffer.get(), "kernel " + name);
  }
  if (in_ticks == true) stage.clock.rate.reset();
}

// The library cannot list a file's guests, only look one up.
std::vector<FileClock::Guest> guests_in(const std::string& path, const Confinement& limits,
                                        const std::vector<uint64_t>& trace_ids) {
  using Message = std::variant<FileClock::Guest>;
  const auto look_up = [&](const Send& send) {
    tracecmd_input* file = open_trace_dat(path).release();
    for (const uint64_t trace_id : trace_ids) {
      const char* name = nullptr;
      int vcpus = 0;
      const int* threads = nullptr;
      if (tracecmd_get_guest_cpumap(file, trace_id, &name, &vcpus, &threads) != 0) continue;
      FileClock::Guest guest{trace_id, name != nullptr ? name : "", {}};
      for (int vcpu = 0; vcpu < vcpus; ++vcpu) guest.vcpu_threads.push_back(Tid{threads[vcpu]});
      send(codec::encode(Message(std::move(guest))));
    }
  };
  std::vector<FileClock::Guest> guests;
  try {
    run_confined(limits, look_up, [&](std::string_view bytes) {
      for (Message& message : codec::decode_all<Message>(bytes))
        guests.push_back(std::get<0>(std::move(message)));
    });
  } catch (const Error& error) {
    throw Error("'" + path + "': " + error.what());
  }
  return guests;
}

}  // namespace

void import_trace_dat(Stage& stage) {
  const std::shared_ptr<const MendedTraceDat> mended = mend_cut_trace_dat(stage.options().path);
  const std::string path = mended ? mended->path() : stage.options().path;
  const Confinement limits{"libtracecmd", bytes_in(path)};
  // Even compressed, a record's time takes more than an eighth of a bit.
  read_confined(stage, limits, 64 * limits.input_bytes, [&](Stage& its_own) {
    read_trace_dat(its_own, path, mended ? mended->cut_cpus : std::set<uint32_t>());
  });
  if (mended) {
    stage.reject(
        "byte " + std::to_string(bytes_in(stage.options().path)),
        "the file is cut short here, and lacks " + format_size(mended->missing_bytes) + " of events");
  }
  stage.clock.find_guests = [mended, path, limits](const std::vector<uint64_t>& trace_ids) {
    return guests_in(path, limits, trace_ids);
  };
}

}  // namespace hvtrace::import
