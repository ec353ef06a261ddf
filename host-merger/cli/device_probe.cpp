// For `hvtrace doctor`: whether an API has a driver here, and loads hvtrace's layer. A program of its own, so
// that hvtrace needs none of the APIs, and survives a driver that crashes.
//   device-probe opencl|vulkan|cuda LAYER
#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>

namespace {

// Null if the library or the function is missing.
template <class Function>
Function* find_in(const char* library, const char* name) {
  void* loaded = ::dlopen(library, RTLD_NOW);
  return loaded == nullptr ? nullptr : reinterpret_cast<Function*>(::dlsym(loaded, name));
}

int refuse(const char* problem) { return std::fprintf(stderr, "%s\n", problem) > 0 ? 1 : 2; }

int report(const std::string& layer, unsigned count, const char* thing, const char* problem) {
  if (::dlopen(layer.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr) return refuse(problem);
  std::printf("%u %s%s, and the layer loads", count, thing, count == 1 ? "" : "s");
  return 0;
}

int probe_opencl(const std::string& layer) {
  const auto get_platforms = find_in<int(unsigned, void*, unsigned*)>("libOpenCL.so.1", "clGetPlatformIDs");
  unsigned platforms = 0;
  if (get_platforms == nullptr)
    return refuse("there is no OpenCL loader; run `sudo apt install ocl-icd-libopencl1`");
  if (get_platforms(0, nullptr, &platforms) != 0 || platforms == 0)
    return refuse("no OpenCL driver works; install your GPU's, or run `sudo apt install pocl-opencl-icd`");
  return report(layer, platforms, "platform",
                "the OpenCL loader does not load layers; use ocl-icd 2.3 or later (`sudo apt install "
                "ocl-icd-libopencl1`)");
}

int probe_vulkan(const std::string& layer) {
  const auto create = find_in<int(const void*, const void*, void**)>("libvulkan.so.1", "vkCreateInstance");
  const auto list = find_in<int(void*, unsigned*, void*)>("libvulkan.so.1", "vkEnumeratePhysicalDevices");
  if (create == nullptr || list == nullptr)
    return refuse("there is no Vulkan loader; run `sudo apt install libvulkan1`");
  // A VkInstanceCreateInfo with nothing but its type.
  alignas(void*) const std::array<uint32_t, 16> info{1};
  void* instance = nullptr;
  unsigned devices = 0;
  if (create(info.data(), nullptr, &instance) != 0 || list(instance, &devices, nullptr) != 0 || devices == 0)
    return refuse(
        "no Vulkan driver works; install your GPU's, or run `sudo apt install mesa-vulkan-drivers`");
  return report(layer, devices, "device", "the Vulkan loader does not load the layer; use 1.3.207 or later");
}

// A layer that finds no CUPTI says so itself.
int probe_cuda(const std::string& layer) {
  const auto initialize = find_in<int(unsigned)>("libcuda.so.1", "cuInit");
  const auto count = find_in<int(unsigned*)>("libcuda.so.1", "cuDeviceGetCount");
  unsigned devices = 0;
  if (initialize == nullptr || count == nullptr || initialize(0) != 0 || count(&devices) != 0)
    return refuse(
        "no NVIDIA driver works, so only NVTX can be traced; install one if this machine has such a GPU");
  return report(layer, devices, "device", "the driver does not load the layer; unset CUDA_INJECTION64_PATH");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return refuse("usage: device-probe opencl|vulkan|cuda LAYER");
  const std::string api = argv[1];
  return api == "opencl"   ? probe_opencl(argv[2])
         : api == "vulkan" ? probe_vulkan(argv[2])
                           : probe_cuda(argv[2]);
}
