#include "cli/storage_options.hpp"

#include <iomanip>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::cli {
namespace {

constexpr uint64_t kMinBytes = uint64_t{64} << 10;

uint64_t parse_storage_size(const std::string& text) {
  const uint64_t bytes = parse_size(text);
  if (bytes < kMinBytes) throw UsageError("'" + text + "' is too small; give at least 64KiB");
  return bytes;
}

void require(bool holds, const char* message) {
  if (!holds) throw UsageError(message);
}

std::vector<std::string> parse_command(const std::string& text) {
  std::vector<std::string> words;
  std::istringstream in(text);
  for (std::string word; in >> std::ws && !in.eof();) {
    require(static_cast<bool>(in >> std::quoted(word)), "it has a quote that is not closed");
    words.push_back(word);
  }
  require(!words.empty(), "give a program, and any arguments that come before the paths");
  return words;
}

}  // namespace

void StorageOptions::parse_rotation(const std::string& text) {
  const size_t digits = text.find_last_of("0123456789 ");
  const std::string unit = text.substr(digits + 1);
  if (unit == "m" || unit.empty())
    throw UsageError("'" + text + "' could be a size or a time; write it as 10MiB or 10min");
  if (std::string_view("bBkKMgG").find(unit.back()) != std::string_view::npos) {
    config_.rotate_bytes = parse_storage_size(text);
  } else {
    config_.rotate_time = parse_duration(text);
    require(config_.rotate_time >= 100ms, "that is too short; give at least 100ms");
  }
}

void StorageOptions::add_to(Command& command) {
  const auto parse_limit = [this](const std::string& text) {
    config_.size = parse_storage_size(text);
    has_size_ = true;
  };
  command.option("--where", "EXPR", config_.where, "Keep only the events for which this holds")
      .group("What is kept")
      .choice("--mode", "stream|fill|ring", mode_,
              "All; up to --size; or the newest --size [stream; ring for start with no -o]")
      .option("--size", "SIZE", parse_limit, "For fill and ring [256MiB]")
      .option(
          "--rotate", "SIZE|DURATION", [this](auto& text) { parse_rotation(text); },
          "Start a new numbered file this often")
      .option("--stop-on", "EXPR", config_.stop_on,
              "Stop at the first event, on any machine, for which this holds")
      .option("--snapshot-on", "EXPR", config_.snapshot_on,
              "Write the ring to a numbered file at each, as on SIGUSR1")
      .option(
          "--after", "DURATION", [this](auto& text) { config_.after = parse_duration(text); },
          "Go on this long first [0]")
      .option(
          "--on-snapshot", "COMMAND", [this](auto& text) { config_.on_snapshot = parse_command(text); },
          "Run this with each snapshot's paths as further arguments, and no shell")
      .option(
          "--keep", "SIZE", [this](auto& text) { keep_ = parse_storage_size(text); },
          "Remove the oldest of its own snapshots or rotated files beyond this");
}

StorageConfig StorageOptions::config(StorageMode usual, bool has_outputs) const {
  StorageConfig config = config_;
  const bool ring =
      mode_ == "ring" ||
      (mode_.empty() && (!config.snapshot_on.empty() || (usual == StorageMode::kRing && !config.rotates())));
  config.mode = ring ? StorageMode::kRing : mode_ == "fill" ? StorageMode::kFill : StorageMode::kStream;
  const bool stream = config.mode == StorageMode::kStream;
  require(ring || config.snapshot_on.empty(), "--snapshot-on needs a ring; use --mode ring");
  require(!stream || !has_size_, "--size needs a mode; add --mode fill or --mode ring, or use --rotate");
  require(stream || !config.rotates(), "--rotate is for --mode stream; leave one of them out");
  require(config.after == 0ns || !config.stop_on.empty() || !config.snapshot_on.empty(),
          "--after needs a trigger; add --stop-on or --snapshot-on");
  require(has_outputs || (config.mode == usual && !config.rotates()),
          "--mode and --rotate need a file; add -o FILE");
  require(ring || config.on_snapshot.empty(), "--on-snapshot needs a ring; add --snapshot-on or --mode ring");
  if (!keep_) return config;
  require(ring || config.rotates(),
          "--keep is for snapshots and rotated files; add --snapshot-on or --rotate");
  require(config.rotate_bytes == UINT64_MAX || config.rotate_bytes <= *keep_,
          "--keep is less than one file of --rotate; raise it");
  config.kept = std::make_shared<KeptFiles>(*keep_);
  return config;
}

}  // namespace hvtrace::cli
