// A CUDA device as a source, with a queue for each stream.
#pragma once

#include <unordered_map>

#include "common/brackets.hpp"
#include "common/source.hpp"
#include "cuda/activity.hpp"

namespace hvtrace::cuda {

// What the host's own calls say of a piece of work.
struct Observed {
  uint64_t flow = 0;
  coproc::MachineTime launched{};   // It started after this,
  coproc::MachineTime seen_over{};  // and ended before this.
};

// CUPTI puts a device's times on the machine's clock by interpolation, and states no error. So they count as
// a clock of the device's own, which launches and completions bracket. It is never destroyed.
class Device {
 public:
  Device(const std::string& name, coproc::Source::Owner owner);

  // These two are for any thread.
  coproc::Source& source() { return source_; }
  // For work whose stream is not known: launches that have no record yet, and records that CUPTI has dropped.
  const coproc::Queue& unknown_stream() const { return *unknown_stream_; }

  // One thread at a time. After a forced flush, a record with no end is of work that is still running.
  void add(const Work& work, const Observed& observed, bool forced);
  void write_added();

 private:
  struct Finished {
    coproc::Command command;
    Work work;
  };

  std::shared_ptr<coproc::Queue> queue_of(StreamId stream);
  std::shared_ptr<const coproc::NamedEvent> span_of(const Work& work);

  coproc::Brackets brackets_{coproc::Brackets::Guess::kAsGiven};
  std::unordered_map<StreamId, std::shared_ptr<coproc::Queue>> streams_;
  std::map<std::string, std::shared_ptr<const coproc::NamedEvent>, std::less<>> kernels_;  // By mangled name.
  std::vector<Finished> finished_;
  std::map<StreamId, std::vector<coproc::Command>> unfinished_;
  coproc::Source source_;
  std::shared_ptr<coproc::Queue> unknown_stream_;
};

// "CUDA NVIDIA H100 (GPU-1a2b3c4d)". It has the start of the UUID, since each process numbers the devices
// that it may use from 0. It calls the driver.
std::string source_name(DeviceId device);

}  // namespace hvtrace::cuda
