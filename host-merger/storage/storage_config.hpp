#pragma once

#include <memory>
#include <string>
#include <vector>

#include "storage/kept_files.hpp"

namespace hvtrace {

enum class StorageMode : uint8_t { kStream, kFill, kRing };

constexpr std::string_view name_of(StorageMode mode) {
  return mode == StorageMode::kStream ? "stream" : mode == StorageMode::kFill ? "fill" : "ring";
}

struct StorageConfig {
  StorageMode mode = StorageMode::kStream;
  uint64_t size = uint64_t{256} << 20;  // For kFill and kRing.
  uint64_t rotate_bytes = UINT64_MAX;   // These two for kStream.
  Nanos rotate_time = kNever;
  // Conditions; empty for none. Triggers also see the events that `where` leaves out.
  std::string where;
  std::string stop_on;
  std::string snapshot_on;
  Nanos after{};
  std::string snapshot_path;               // For a ring with no outputs.
  bool gpu_jobs = false;                   // Kernels' GPU events are recorded, and made into spans.
  std::vector<std::string> on_snapshot{};  // A command, or nothing.
  // Null for no limit. Copies share it, so that it spans the runs of a session.
  std::shared_ptr<KeptFiles> kept{};

  bool rotates() const { return rotate_bytes != UINT64_MAX || rotate_time != kNever; }
};

}  // namespace hvtrace
