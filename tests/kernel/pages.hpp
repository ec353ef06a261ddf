// Writes the pages of an ftrace buffer, as a kernel would.
#pragma once

#include <cstdint>
#include <string>

namespace hvtrace::test {

template <class... Plain>
std::string packed(const Plain&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  return bytes;
}

inline std::string item_header(size_t kind, uint32_t delta) {
  return packed(static_cast<uint32_t>(kind) | delta << 5);
}
inline std::string item_of(uint32_t delta, const std::string& entry) {
  if (entry.size() <= 112) return item_header(entry.size() / 4, delta) + entry;
  return item_header(0, delta) + packed(static_cast<uint32_t>(entry.size() + 4)) + entry;
}
// With the flag that says that entries were missed.
inline std::string page_of(uint64_t time, const std::string& items) {
  return packed(time, uint64_t{items.size()} | uint64_t{1} << 31) + items;
}

}  // namespace hvtrace::test
