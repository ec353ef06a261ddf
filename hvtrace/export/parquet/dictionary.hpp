// The different texts of one column in one row group.
#pragma once

#include <string>
#include <vector>

namespace hvtrace::columns {

class Dictionary {
 public:
  // The place of the text, which is added if it is new. Bytes that are not UTF-8 become U+FFFD.
  int32_t place_of(std::string_view text);
  // Until the next clear(), each text is added as if it were new.
  void stop_looking_up() { looks_up_ = false; }
  void clear();
  size_t entries() const { return offsets_.size() - 1; }

  // As protocol.hpp has them.
  std::string_view offsets() const {
    return {reinterpret_cast<const char*>(offsets_.data()), offsets_.size() * sizeof(int32_t)};
  }
  std::string_view bytes() const { return bytes_; }

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t place = -1;
  };

  int32_t append(std::string_view text);
  Slot& slot_for(uint32_t hash, std::string_view text);

  std::vector<int32_t> offsets_{0};
  std::string bytes_;
  bool looks_up_ = true;
  // Open addressing, at most half full. A node for each entry would cost more than all else that is done with
  // it.
  std::vector<Slot> slots_{16};
};

}  // namespace hvtrace::columns
