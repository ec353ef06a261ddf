// For `hvtrace doctor`: whether the OpenCL loader finds a platform and loads the layer. A program of its own,
// so that hvtrace needs no OpenCL, and survives a driver that crashes.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string>

int main() {
  void* loader = ::dlopen("libOpenCL.so.1", RTLD_NOW);
  using GetPlatformIds = int (*)(unsigned, void*, unsigned*);
  const auto get_platforms =
      loader == nullptr ? nullptr : reinterpret_cast<GetPlatformIds>(::dlsym(loader, "clGetPlatformIDs"));
  unsigned platforms = 0;
  const char* layers = std::getenv("OPENCL_LAYERS");
  const std::string first_layer =
      layers == nullptr ? "" : std::string(layers).substr(0, std::string(layers).find(':'));
  const char* problem = nullptr;
  if (get_platforms == nullptr) {
    problem = "there is no OpenCL loader; run `sudo apt install ocl-icd-libopencl1`";
  } else if (get_platforms(0, nullptr, &platforms) != 0 || platforms == 0) {
    problem = "no OpenCL driver works; install your GPU's, or run `sudo apt install pocl-opencl-icd`";
  } else if (::dlopen(first_layer.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr) {
    problem =
        "the OpenCL loader does not load layers; use ocl-icd 2.3 or later (`sudo apt install "
        "ocl-icd-libopencl1`)";
  }
  if (problem != nullptr) return std::fprintf(stderr, "%s\n", problem) > 0 ? 1 : 2;
  std::printf("%u platform%s, and the layer loads", platforms, platforms == 1 ? "" : "s");
}
