#include "base/misplaced_output.hpp"

#include <sys/stat.h>

#include "base/caller_rights.hpp"
#include "base/output_place.hpp"

namespace hvtrace {
namespace {

constexpr int kMaxSavedCopies = 1000;

std::string save_under_new_name(const std::string& path,
                                const std::function<void(const std::string&)>& save) {
  for (int number = 1;; ++number) {
    const std::string name = with_suffix(path, number == 1 ? "-saved" : "-saved-" + std::to_string(number));
    try {
      save(name);
      return "its content is saved in '" + name + "'";
    } catch (const OutputTaken& error) {
      if (number == kMaxSavedCopies) return std::string("its content is lost: ") + error.what();
    } catch (const Error& error) {
      return std::string("its content is lost: ") + error.what();
    }
  }
}

}  // namespace

bool leads_to(const std::string& path, const Fd& file) {
  struct stat named {};
  struct stat held {};
  const CallerRights rights;
  if (::fstat(file.get(), &held) != 0) return false;
  // A folder on the way may have been closed to us, which moves nothing.
  if (::stat(path.c_str(), &named) != 0) return errno == EACCES && held.st_nlink > 0;
  return named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

void throw_misplaced(const std::string& path, const std::string& moved_to,
                     const std::function<void(const std::string&)>& save) {
  struct stat other {};
  const bool replaced = ::lstat(path.c_str(), &other) == 0 && !S_ISDIR(other.st_mode);
  const char* fate = replaced ? "replaced" : moved_to.empty() ? "deleted" : "moved";
  throw Error("'" + path + "' was " + fate + " while it was being written; " +
              (moved_to.empty() ? save_under_new_name(path, save) : "its content is in '" + moved_to + "'"));
}

std::string with_suffix(std::string path, const std::string& suffix) {
  const size_t last = path.find_last_of("./");
  return path.insert(last == std::string::npos || path[last] == '/' ? path.size() : last, suffix);
}

}  // namespace hvtrace
