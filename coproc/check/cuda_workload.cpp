// It takes only the driver, which compiles the kernel.
#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <vector>

#include "check/workload.hpp"

namespace hvtrace::check {
namespace {

// check_kernel(unsigned* numbers): each thread stirs its number 20,000 times.
constexpr const char* kPtx = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry _Z12check_kernelPj(.param .u64 numbers) {
  .reg .pred %more;
  .reg .b32 %block, %size, %index, %value, %round;
  .reg .b64 %base, %place;
  ld.param.u64 %base, [numbers];
  cvta.to.global.u64 %base, %base;
  mov.u32 %block, %ctaid.x;
  mov.u32 %size, %ntid.x;
  mov.u32 %index, %tid.x;
  mad.lo.u32 %index, %block, %size, %index;
  mad.wide.u32 %place, %index, 4, %base;
  ld.global.u32 %value, [%place];
  mov.u32 %round, 0;
again:
  mad.lo.u32 %value, %value, %value, %round;
  add.u32 %round, %round, 1;
  setp.lt.u32 %more, %round, 20000;
  @%more bra again;
  st.global.u32 [%place], %value;
  ret;
})";

constexpr unsigned kBlocks = 128;
constexpr unsigned kThreads = 64;

// The header renames many functions to their present versions, as in cuMemAlloc_v2.
#define TEXT_OF(name) #name
#define DRIVER(function) reinterpret_cast<decltype(&function)>(find(TEXT_OF(function)))

class CudaWorkload {
 public:
  CudaWorkload() {
    int count = 0;
    if (driver_ == nullptr || DRIVER(cuInit)(0) != CUDA_SUCCESS ||
        DRIVER(cuDeviceGetCount)(&count) != CUDA_SUCCESS || count == 0) {
      throw NoDevice("no NVIDIA driver works here");
    }
    CUcontext context = nullptr;
    CUmodule module = nullptr;
    REQUIRE(DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
    REQUIRE(DRIVER(cuCtxSetCurrent)(context));
    REQUIRE(DRIVER(cuModuleLoadData)(&module, kPtx));
    REQUIRE(DRIVER(cuModuleGetFunction)(&kernel_, module, "_Z12check_kernelPj"));
    REQUIRE(DRIVER(cuMemAlloc)(&numbers_, kBytes));
    REQUIRE(DRIVER(cuStreamCreate)(&stream_, CU_STREAM_NON_BLOCKING));
  }

  std::string name() const {
    std::array<char, 128> text{};
    REQUIRE(DRIVER(cuDeviceGetName)(text.data(), text.size() - 1, 0));
    return text.data();
  }

  void round() {
    REQUIRE(upload_(numbers_, host_.data(), kBytes, stream_));
    void* arguments[] = {&numbers_};
    for (int i = 0; i < kKernelsInRound; ++i)
      REQUIRE(launch_(kernel_, kBlocks, 1, 1, kThreads, 1, 1, 0, stream_, arguments, nullptr));
    REQUIRE(download_(host_.data(), numbers_, kBytes, stream_));
    REQUIRE(wait_(stream_));
  }

 private:
  static constexpr size_t kBytes = size_t{kBlocks} * kThreads * sizeof(unsigned);

  void* find(const char* function) const { return driver_ != nullptr ? ::dlsym(driver_, function) : nullptr; }

  void* driver_ = ::dlopen("libcuda.so.1", RTLD_NOW);
  decltype(&cuMemcpyHtoDAsync) upload_ = DRIVER(cuMemcpyHtoDAsync);
  decltype(&cuLaunchKernel) launch_ = DRIVER(cuLaunchKernel);
  decltype(&cuMemcpyDtoHAsync) download_ = DRIVER(cuMemcpyDtoHAsync);
  decltype(&cuStreamSynchronize) wait_ = DRIVER(cuStreamSynchronize);
  CUfunction kernel_ = nullptr;
  CUdeviceptr numbers_ = 0;
  CUstream stream_ = nullptr;
  std::vector<char> host_ = std::vector<char>(kBytes, 1);
};

}  // namespace
}  // namespace hvtrace::check

int main(int argc, char** argv) {
  return hvtrace::check::run_workload<hvtrace::check::CudaWorkload>(argc, argv);
}
