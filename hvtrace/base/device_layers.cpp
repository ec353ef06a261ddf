#include "base/device_layers.hpp"

#include <algorithm>

#include "base/installation.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

// A list with colons, in which `own` comes first unless it is there already.
std::string setting_with(const char* name, const std::string& own) {
  const std::string others = environment_variable(name);
  if (std::ranges::count(split(others, ":"), own) > 0) return name + ("=" + others);
  return name + ("=" + own) + (others.empty() ? "" : ":" + others);
}

// Empty if the layer is not wanted, or may be left out and is not installed.
std::string find_layer(const std::string& api, bool named, bool if_installed, const std::string& packages) {
  const std::string part = "libhvtrace-" + api + ".so";
  if (!named && !(if_installed && has_part(part))) return {};
  return find_part(part,
                   "install the package libhvtrace1, or install " + packages + " and build hvtrace again");
}

}  // namespace

void DeviceLayers::add_options(Command& command) {
  command.flag("--opencl", opencl, "Trace the command's OpenCL; never yet run on a real GPU")
      .flag("--vulkan", vulkan, "Trace the command's Vulkan; never yet run on a real GPU")
      .flag("--cuda", cuda, "Trace the command's CUDA and NVTX; never yet run on a real GPU");
}

std::string DeviceLayers::named_option() const {
  return opencl ? "--opencl" : vulkan ? "--vulkan" : cuda ? "--cuda" : "";
}

std::vector<std::string> DeviceLayers::environment() const {
  std::vector<std::string> settings;
  if (const std::string layer =
          find_layer("opencl", opencl, all_installed, "ocl-icd-opencl-dev opencl-clhpp-headers");
      !layer.empty()) {
    settings.push_back(setting_with("OPENCL_LAYERS", layer));
  }
  if (!find_layer("vulkan", vulkan, all_installed, "libvulkan-dev").empty()) {
    // The loader ignores the second variable if the first is set.
    const char* folders =
        environment_variable("VK_LAYER_PATH").empty() ? "VK_ADD_LAYER_PATH" : "VK_LAYER_PATH";
    settings.push_back(setting_with(folders, find_part("vulkan")));
    settings.push_back(setting_with("VK_INSTANCE_LAYERS", "VK_LAYER_HVTRACE_trace"));
  }
  if (const std::string layer = find_layer("cuda", cuda, all_installed, "the CUDA toolkit"); !layer.empty()) {
    // Each of these takes one library.
    for (const std::string name : {"CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"}) {
      const std::string other = environment_variable(name.c_str());
      if (other.empty() || other.ends_with("/libhvtrace-cuda.so")) {
        settings.push_back(name + "=" + layer);
      } else {
        warn(name.substr(0, 4) + " is not traced: another profiler has it, through " + name + "; unset that");
      }
    }
  }
  return settings;
}

}  // namespace hvtrace
