// Fifty copies on the default OpenCL device. It builds no kernel, which would take an emulated guest minutes.
#include <CL/opencl.hpp>

int main() {
  constexpr size_t kBytes = size_t{1} << 20;
  const cl::Context context(CL_DEVICE_TYPE_DEFAULT);
  const cl::CommandQueue queue(context);
  const cl::Buffer from(context, CL_MEM_READ_WRITE, kBytes);
  const cl::Buffer to(context, CL_MEM_READ_WRITE, kBytes);
  for (int i = 0; i < 50; ++i) {
    if (queue.enqueueCopyBuffer(from, to, 0, 0, kBytes) != CL_SUCCESS || queue.finish() != CL_SUCCESS)
      return 1;
  }
}
