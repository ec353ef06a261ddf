// All that the layer keeps of a process's devices, and the collecting of their work from CUPTI.
#pragma once

#include "common/helper_thread.hpp"
#include "cuda/launches.hpp"

namespace hvtrace::cuda {

// While this is set, the thread's calls are the layer's own, and are not traced.
inline constinit thread_local bool in_own_call = false;

// Any thread. There is one, which is never destroyed: cuptiFinalize would race with the program's threads.
class Tracer {
 public:
  explicit Tracer(const Cupti& loaded) : cupti(loaded) {}

  // Has CUPTI record the devices' work. Returns what went wrong, or nothing.
  std::string start();
  // Registers its source the first time.
  Device& device(DeviceId id);

  const Cupti cupti;
  Launches launches;

 private:
  std::vector<Device*> recording_devices();
  void collect();
  void count_drops(std::span<Device* const> devices);
  void finish(DeviceId id);

  ActivityBuffers buffers_;
  std::mutex registering_;  // Taken before mutex_.
  std::mutex mutex_;
  std::map<DeviceId, Device*> devices_;
  std::atomic<bool> force_ = false;
  std::atomic<coproc::MachineTime> last_drop_{};
  // A flush can block in the driver, as while a module is loaded, so only the helper makes one.
  coproc::HelperThread helper_{[this] { collect(); }};
};

}  // namespace hvtrace::cuda
