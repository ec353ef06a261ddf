#include <CL/cl.h>

#include <array>
#include <vector>

#include "check/workload.hpp"

namespace hvtrace::check {
namespace {

constexpr const char* kSource = R"(
kernel void check_kernel(global uint* numbers) {
  uint value = numbers[get_global_id(0)];
  for (uint round = 0; round < 20000; ++round) value = value * value + round;
  numbers[get_global_id(0)] = value;
})";

// A GPU if there is one.
cl_device_id best_device() {
  std::array<cl_platform_id, 16> platforms{};
  cl_uint count = 0;
  clGetPlatformIDs(platforms.size(), platforms.data(), &count);
  for (const cl_device_type type : {cl_device_type{CL_DEVICE_TYPE_GPU}, cl_device_type{CL_DEVICE_TYPE_ALL}}) {
    for (cl_uint i = 0; i < count && i < platforms.size(); ++i) {
      cl_device_id device = nullptr;
      if (clGetDeviceIDs(platforms[i], type, 1, &device, nullptr) == CL_SUCCESS) return device;
    }
  }
  throw NoDevice("no OpenCL driver has a device");
}

// Its handles are left to the exit.
class OpenClWorkload {
 public:
  OpenClWorkload() {
    cl_device_type type = 0;
    REQUIRE(clGetDeviceInfo(device_, CL_DEVICE_TYPE, sizeof type, &type, nullptr));
    // A kernel then takes a CPU about as long as a GPU.
    host_.resize((type & CL_DEVICE_TYPE_GPU) != 0 ? 8192 : 8, 1);
    cl_int error = 0;
    const auto made = [&error](auto handle, const char* call) {
      require(error, call);
      return handle;
    };
    const char* source = kSource;
    cl_context context =
        made(clCreateContext(nullptr, 1, &device_, nullptr, nullptr, &error), "clCreateContext");
    cl_program program =
        made(clCreateProgramWithSource(context, 1, &source, nullptr, &error), "clCreateProgram");
    REQUIRE(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr));
    kernel_ = made(clCreateKernel(program, "check_kernel", &error), "clCreateKernel");
    queue_ = made(clCreateCommandQueue(context, device_, 0, &error), "clCreateCommandQueue");
    numbers_ = made(clCreateBuffer(context, CL_MEM_READ_WRITE, bytes(), nullptr, &error), "clCreateBuffer");
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
    REQUIRE(clSetKernelArg(kernel_, 0, sizeof(cl_mem), &numbers_));
  }

  std::string name() const {
    std::array<char, 256> text{};
    REQUIRE(clGetDeviceInfo(device_, CL_DEVICE_NAME, text.size() - 1, text.data(), nullptr));
    return text.data();
  }

  void round() {
    const size_t size = host_.size();
    REQUIRE(clEnqueueWriteBuffer(queue_, numbers_, CL_FALSE, 0, bytes(), host_.data(), 0, nullptr, nullptr));
    for (int i = 0; i < kKernelsInRound; ++i)
      REQUIRE(clEnqueueNDRangeKernel(queue_, kernel_, 1, nullptr, &size, nullptr, 0, nullptr, nullptr));
    REQUIRE(clEnqueueReadBuffer(queue_, numbers_, CL_FALSE, 0, bytes(), host_.data(), 0, nullptr, nullptr));
    REQUIRE(clFinish(queue_));
  }

 private:
  size_t bytes() const { return host_.size() * sizeof(cl_uint); }

  cl_device_id device_ = best_device();
  cl_command_queue queue_ = nullptr;
  cl_kernel kernel_ = nullptr;
  cl_mem numbers_ = nullptr;
  std::vector<cl_uint> host_;
};

}  // namespace
}  // namespace hvtrace::check

int main(int argc, char** argv) {
  return hvtrace::check::run_workload<hvtrace::check::OpenClWorkload>(argc, argv);
}
