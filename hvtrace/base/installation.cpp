#include "base/installation.hpp"

#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"

namespace hvtrace {
namespace {

namespace fs = std::filesystem;

std::string find(const fs::path& from_prefix, const std::string& remedy = "build or install all of hvtrace") {
  const fs::path path = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / from_prefix;
  if (!fs::exists(path)) throw Error("'" + path.string() + "' is missing; " + remedy);
  return path;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

std::string find_program(const std::string& name) { return find("bin/" + name); }
std::string find_part(const std::string& name) { return find("lib/hvtrace/" + name); }

std::string cache_folder() {
  const std::string parent = variable("XDG_CACHE_HOME");
  std::string path = (parent.empty() ? variable("HOME") + "/.cache" : parent) + "/hvtrace";
  std::error_code error;
  fs::create_directories(path, error);
  if (error)
    throw Error("cannot make '" + path + "': " + error.message() +
                "; set XDG_CACHE_HOME to a writable folder");
  return path;
}

void throw_built_without(const std::string& feature, const std::string& packages) {
  throw Error("this hvtrace was built without " + feature + "; install " + packages + " and build it again");
}

std::string opencl_layer_setting() {
  const std::string others = variable("OPENCL_LAYERS");
  const std::string layer = find("lib/hvtrace/libhvtrace-opencl.so",
                                 "install the package libhvtrace1, or install ocl-icd-opencl-dev "
                                 "opencl-clhpp-headers and build hvtrace again");
  if (others.find(layer) != std::string::npos) return "OPENCL_LAYERS=" + others;
  return "OPENCL_LAYERS=" + layer + (others.empty() ? "" : ":" + others);
}

}  // namespace hvtrace
