#include "base/installation.hpp"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"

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

// Makes each folder only once the way to it is known to be root's. False if it is not, or if others may add
// files to the last.
bool make_folder_of_root(const fs::path& path) {
  fs::path walked;
  for (const fs::path& name : fs::absolute(path)) {
    walked /= name;
    ::mkdir(walked.c_str(), 0755);
    if (!only_root_controls(walked)) return false;
  }
  struct stat info {};
  return ::stat(path.c_str(), &info) != 0 || (info.st_mode & S_ISVTX) == 0;
}

}  // namespace

std::string find_program(const std::string& name) { return find("bin/" + name); }
std::string find_part(const std::string& name) { return find("lib/hvtrace/" + name); }

std::string cache_folder() {
  const std::string parent = variable("XDG_CACHE_HOME");
  std::string path = (parent.empty() ? variable("HOME") + "/.cache" : parent) + "/hvtrace";
  if (::geteuid() == 0 && !make_folder_of_root(path)) {
    path = "/var/cache/hvtrace";
    if (!make_folder_of_root(path))
      throw Error("other users can change '" + path +
                  "'; set XDG_CACHE_HOME to a folder that is root's alone");
  }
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
