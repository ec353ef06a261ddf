#include "base/installation.hpp"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"

namespace hvtrace {
namespace {

namespace fs = std::filesystem;

fs::path under_prefix(const fs::path& path) {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / path;
}

std::string find(const fs::path& from_prefix, const std::string& remedy) {
  const fs::path path = under_prefix(from_prefix);
  if (!fs::exists(path))
    throw Error("'" + path.string() + "' is missing; " +
                (remedy.empty() ? "build or install all of hvtrace" : remedy));
  return path;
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

std::string find_program(const std::string& name) { return find("bin/" + name, ""); }
std::string find_part(const std::string& name, const std::string& remedy) {
  return find("lib/hvtrace/" + name, remedy);
}
bool has_part(const std::string& name) { return fs::exists(under_prefix("lib/hvtrace/" + name)); }

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string cache_folder() {
  const std::string parent = environment_variable("XDG_CACHE_HOME");
  std::string path = (parent.empty() ? environment_variable("HOME") + "/.cache" : parent) + "/hvtrace";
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

}  // namespace hvtrace
