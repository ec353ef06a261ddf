// Counts one stack's slices by name, for a SliceTracker whose stack is too deep to search or to keep.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace hvtrace {

class NameTally {
 public:
  // What a slice was when it was dropped.
  enum class Fate : uint8_t { kOpen, kCutOff };

  // The names of the open slices, the outermost first. keep_open() forgets all but the first `depth`.
  void push_open(uint32_t name);
  void keep_open(size_t depth);
  bool is_open(uint32_t name) const;

  // Returns by how many bytes the tally grew.
  size_t drop(uint32_t name, Fate fate);
  // Takes one dropped slice off the count. False if there is none such.
  bool take(uint32_t name, Fate fate);
  size_t dropped_open() const { return dropped_[0]; }
  bool has_dropped() const { return dropped_[0] + dropped_[1] > 0; }

  size_t bytes() const;

 private:
  using ByFate = std::array<size_t, 2>;
  struct Counts {
    size_t open = 0;
    ByFate dropped{};
  };

  std::unordered_map<uint32_t, Counts> by_name_;
  std::vector<uint32_t> open_;
  ByFate dropped_{};
};

}  // namespace hvtrace
