// Feeds the default OpenCL device with copies, and leaves it idle before every tenth while it computes.
#include <CL/opencl.hpp>
#include <chrono>

extern "C" [[gnu::noinline]] void load_batch() {
  using Clock = std::chrono::steady_clock;
  for (const auto end = Clock::now() + std::chrono::milliseconds(150); Clock::now() < end;) {
    for (int i = 0; i < 100'000; ++i) asm volatile("");
  }
}

int main() {
  constexpr size_t kBytes = size_t{1} << 20;
  const cl::Context context(CL_DEVICE_TYPE_DEFAULT);
  const cl::CommandQueue queue(context);
  const cl::Buffer from(context, CL_MEM_READ_WRITE, kBytes);
  const cl::Buffer to(context, CL_MEM_READ_WRITE, kBytes);
  for (int i = 1; i <= 60; ++i) {
    if (i % 10 == 0) load_batch();
    if (queue.enqueueCopyBuffer(from, to, 0, 0, kBytes) != CL_SUCCESS || queue.finish() != CL_SUCCESS)
      return 1;
  }
}
