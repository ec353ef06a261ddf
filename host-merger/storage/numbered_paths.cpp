#include "storage/numbered_paths.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/caller_rights.hpp"
#include "base/files.hpp"
#include "base/misplaced_output.hpp"
#include "base/text.hpp"

namespace hvtrace {

std::vector<std::string> numbered(const std::vector<std::string>& paths, uint32_t number) {
  std::string digits = std::to_string(number);
  digits.insert(0, digits.size() < 4 ? 4 - digits.size() : 0, '0');
  std::vector<std::string> result = paths;
  for (std::string& path : result) path = with_suffix(path, "-" + digits);
  return result;
}

std::vector<uint32_t> numbers_in_use(const std::string& path) {
  const CallerRights rights;
  const std::filesystem::path pattern(path);
  std::vector<uint32_t> numbers;
  for (const std::string& name : list_folder(pattern.parent_path() / ".")) {
    const size_t digits = name.rfind('-') + 1;
    const auto number = parse_integer<uint32_t>(name.substr(digits, name.rfind('.') - digits));
    if (number && numbered({pattern.filename()}, *number).front() == name) numbers.push_back(*number);
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

std::optional<Nanos> last_written(const std::vector<std::string>& paths) {
  const CallerRights rights;
  std::optional<Nanos> last;
  for (const std::string& path : paths) {
    struct stat info {};
    if (::lstat(path.c_str(), &info) != 0) continue;
    const Nanos time = info.st_mtim.tv_sec * 1s + Nanos{info.st_mtim.tv_nsec};
    last = std::max(last.value_or(time), time);
  }
  return last;
}

std::vector<std::string> first_free(const std::vector<std::string>& paths, uint32_t* number) {
  const CallerRights rights;
  const auto is_pattern = [](const std::string& path) { return !numbers_in_use(path).empty(); };
  uint32_t from_one = 1;
  for (uint32_t& tried = number != nullptr ? *number : from_one;; ++tried) {
    std::vector<std::string> candidates = numbered(paths, tried);
    if (!last_written(candidates) && std::none_of(candidates.begin(), candidates.end(), is_pattern))
      return candidates;
  }
}

}  // namespace hvtrace
