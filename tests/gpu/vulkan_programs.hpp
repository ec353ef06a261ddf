// Vulkan programs that other people wrote, and how they are run on lavapipe.
#pragma once

#include "support/programs.hpp"

namespace hvtrace::test {

inline constexpr const char* kLavapipe = "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json";

inline Words on_lavapipe() { return {std::string("VK_ICD_FILENAMES=") + kLavapipe, "XDG_RUNTIME_DIR=/tmp"}; }

// Before a command that opens a window.
inline Words with_display() {
  return {"xvfb-run", "--auto-servernum", "--server-args=-screen 0 640x640x24 -nolisten tcp"};
}

inline Words vkcube(int frames) { return {"vkcube", "--c", std::to_string(frames)}; }

// It writes the blurred pictures to `output`.
inline Words ffmpeg_blur(const std::string& output) {
  return {"ffmpeg",
          "-nostdin",
          "-v",
          "error",
          "-init_hw_device",
          "vulkan=v",
          "-filter_hw_device",
          "v",
          "-f",
          "lavfi",
          "-i",
          "testsrc=s=160x120:d=1",
          "-vf",
          "format=rgba,hwupload,gblur_vulkan,hwdownload,format=rgba",
          "-f",
          "rawvideo",
          "-y",
          output};
}

inline Words glmark2_on_zink(const std::string& scene) {
  return {"env", "LIBGL_ALWAYS_SOFTWARE=1", "GALLIUM_DRIVER=zink", "glmark2", "-s", "160x120", "-b", scene};
}

}  // namespace hvtrace::test
