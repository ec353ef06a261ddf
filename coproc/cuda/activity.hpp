// The buffers in which CUPTI delivers the records of a device's work, and what those say.
#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "common/machine_time.hpp"
#include "cuda/cupti.hpp"
#include "cuda/ids.hpp"

namespace hvtrace::cuda {

struct Work {
  enum class Kind : uint8_t { kKernel, kCopyOrSet };

  Kind kind;
  const char* name;  // A kernel's is mangled. It lives as long as its buffer.
  coproc::DeviceTime start;
  coproc::DeviceTime end;
  DeviceId device;
  ContextId context;
  StreamId stream;
  CallId call;
  uint32_t graph;  // 0 unless it is a graph's node.
  bool copies_to_host = false;
  // The bytes; or the grid's and the block's sizes, the bytes of shared memory, and the registers.
  std::array<uint64_t, 8> numbers{};
  coproc::MachineTime delivered{};
};

// Any thread. Its lock is never held around a call of CUPTI's, which would deadlock.
class ActivityBuffers {
 public:
  // A buffer is delivered when all its work has ended, or on a busy device when it is full. This is about 600
  // kernels.
  static constexpr size_t kBytes = size_t{128} << 10;
  // With 64 MiB out, CUPTI gets no more. It then drops records, and counts them.
  static constexpr size_t kMost = 512;

  struct Buffer {
    std::unique_ptr<uint64_t[]> words;
    size_t valid_bytes = 0;
    coproc::MachineTime delivered{};
  };

  // Null if there are too many. The buffer is CUPTI's until it comes back through take_back().
  uint8_t* lend();
  void take_back(uint8_t* bytes, size_t valid_bytes);
  std::vector<Buffer> take_delivered();
  void reuse(std::vector<Buffer> buffers);

 private:
  std::mutex mutex_;
  size_t made_ = 0;
  std::vector<Buffer> free_;
  std::vector<Buffer> delivered_;
};

// The kinds of record that it reads.
inline constexpr std::array kActivityKinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                           CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};

void read_work(const Cupti& cupti, const ActivityBuffers::Buffer& buffer, std::vector<Work>& work);

}  // namespace hvtrace::cuda
