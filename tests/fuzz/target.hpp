// What the fuzz targets share.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace hvtrace::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
  std::string_view name;
  // Throws Error for input that the product refuses, and aborts if a promise is broken.
  void (*run)(std::string_view input);
  // None of them is refused.
  Seeds (*seeds)();
};

extern const Target kChunks, kCsv, kCutTraceDat, kDspRing, kExpressions, kFtrace, kImporters, kPages,
    kPerfetto, kPerfScript, kRequests, kSlices, kStream, kTraceFile, kWire;

void require(bool holds, const char* promise);

// Takes the input apart. Past its end there are zeros.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  std::string_view bytes(size_t count = SIZE_MAX) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  template <class Plain>
  Plain take() {
    Plain value{};
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
};

// The opposite of Input::take.
template <class... Plain>
std::string bytes_of(const Plain&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  return bytes;
}

}  // namespace hvtrace::fuzz
