// A ring's numbered snapshots, and what follows each: its explanation, the user's command, and --keep.
#pragma once

#include <deque>
#include <future>

#include "storage/flight_recorder.hpp"
#include "storage/storage_config.hpp"
#include "storage/trigger.hpp"

namespace hvtrace {

// The storage's thread calls it. One snapshot is written at a time, on another thread, and one command runs
// at a time, on a third. A snapshot or a command that fails does not end the recording.
class Snapshots {
 public:
  // `paths` are numbered. Throws Error if the config's command cannot be run.
  Snapshots(std::vector<std::string> paths, const StorageConfig& config);

  // Requests that come while one is being written become one more.
  void request(Trigger::Match cause);
  // Starts what is due, and tells of what has ended. With `wait`, it does so until nothing is left.
  void advance(FlightRecorder& ring, bool wait = false);

 private:
  struct Written {
    std::vector<std::string> paths;
    uint32_t number = 0;
    std::string warning{};
  };

  static Written write(const Snapshot& snapshot, std::vector<std::string> paths, uint32_t number,
                       const Trigger::Match& cause);
  void reap_snapshot();
  void advance_commands(bool wait);

  std::vector<std::string> paths_;
  std::vector<std::string> command_;
  std::shared_ptr<KeptFiles> kept_;
  uint32_t next_number_ = 1;  // The numbers of removed snapshots are not used again.
  std::optional<Trigger::Match> wanted_;
  std::string writing_for_;
  std::future<Written> writing_;
  std::deque<std::vector<std::string>> for_command_;
  std::string running_on_;
  std::future<std::string> running_;  // Gives a warning, or nothing.
};

}  // namespace hvtrace
