#include "analysis/tables/folder.hpp"

#include <fmt/chrono.h>
#include <xxhash.h>

#include <filesystem>

#include "base/caller_rights.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace::analysis {
namespace {

// Each holds a row group in memory.
constexpr size_t kMostTableFiles = 256;

// As Hive and its heirs expect it in a path.
std::string partition_value(std::string_view text) {
  std::string escaped;
  for (const char byte : valid_utf8(text)) {
    const auto code = static_cast<unsigned char>(byte);
    const bool is_plain =
        code >= 0x80 || std::isalnum(code) != 0 || byte == '-' || byte == '_' || byte == '.';
    escaped += is_plain ? std::string(1, byte) : fmt::format("%{:02X}", code);
  }
  return escaped;
}

// The engines mostly run as other users, so the tables are as open as any new file of this user's.
mode_t usual_file_mode() {
  const std::string status = read_file("/proc/self/status").value_or("");
  return 0666 & ~parse_integer<mode_t>(word_after(status, "Umask:"), 8).value_or(077);
}

std::tm utc_of(Nanos wall) { return fmt::gmtime(std::time_t{wall / 1s}); }

}  // namespace

TableFolder::TableFolder(std::string path, const Catalog& catalog, Nanos from, Nanos to,
                         const std::string& host)
    : path_(std::move(path)), catalog_(catalog), from_(from), to_(to), hosts_(catalog, host) {
  const TraceInfo& trace = catalog.trace();
  if (trace.wall_clock_at_start <= 0ns || catalog.machines().empty())
    throw Error(
        "the trace does not say when it was recorded, and tables go by date; export it with -o FILE.parquet");
  if (hosts_.name_of(kHostMachine).empty())
    throw UsageError("the trace does not have its host's name; give --host NAME");
  const std::array identity{trace.wall_clock_at_start, trace.start, from, to};
  file_name_ =
      fmt::format("{:%H%M%S}-{:016x}.parquet", utc_of(trace.wall_clock_at_start + (from - trace.start)),
                  XXH3_64bits(identity.data(), sizeof identity));
}

columns::Table& TableFolder::table_for(const TableShape& shape, MachineId host, Nanos time) {
  const TraceInfo& trace = catalog_.trace();
  // What began before the window, as a long slice may have, is filed with its start.
  const Nanos wall =
      trace.wall_clock_at_start + (std::clamp(time, from_, std::max(from_, to_)) - trace.start);
  const std::tuple key{&shape, host, std::chrono::floor<std::chrono::days>(wall)};
  if (const auto found = tables_.find(key); found != tables_.end()) return found->second;
  if (tables_.size() == kMostTableFiles)
    throw Error("the trace spans too many days and hosts for one export; give --from and --to");
  const std::string folder = fmt::format("{}/{}/date={:%Y-%m-%d}/host={}", path_, shape.name, utc_of(wall),
                                         partition_value(hosts_.name_of(host)));
  {
    const CallerRights rights;
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error)
      throw Error("cannot make '" + folder + "': " + error.message() +
                  "; give --tables a folder that you can write to");
  }
  return tables_
      .try_emplace(key, encoder_, OutputFile::whole(folder + "/" + file_name_, usual_file_mode()),
                   shape.columns, trace)
      .first->second;
}

size_t TableFolder::publish() {
  for (auto& [key, table] : tables_) table.end();
  encoder_.catch_up();
  for (auto& [key, table] : tables_) table.file().close();
  return tables_.size();
}

}  // namespace hvtrace::analysis
