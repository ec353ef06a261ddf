// Output that is put together from many small pieces.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

namespace hvtrace {

// Unlike std::string it makes no call to add a piece, and can be written in place.
class ByteBuffer {
 public:
  ByteBuffer() = default;
  ByteBuffer(ByteBuffer&& other) noexcept
      : bytes_(std::move(other.bytes_)), end_(std::exchange(other.end_, nullptr)) {}

  // Where to write at most `bytes`, before end_at() is told how far they went.
  char* room(size_t bytes) {
    if (bytes > static_cast<size_t>(bytes_.data() + bytes_.size() - end_)) [[unlikely]]
      grow(bytes);
    return end_;
  }
  void end_at(char* end) { end_ = end; }

  ByteBuffer& operator<<(std::string_view bytes) {
    end_at(std::copy(bytes.begin(), bytes.end(), room(bytes.size())));
    return *this;
  }
  ByteBuffer& operator<<(char byte) {
    char* const at = room(1);
    *at = byte;
    end_at(at + 1);
    return *this;
  }

  char* data() { return bytes_.data(); }
  size_t size() const { return static_cast<size_t>(end_ - bytes_.data()); }
  size_t capacity() const { return bytes_.size(); }
  bool empty() const { return size() == 0; }
  std::string_view view() const { return {bytes_.data(), size()}; }
  void clear() { end_ = bytes_.data(); }

 private:
  [[gnu::noinline]] void grow(size_t more) {
    const size_t used = size();
    bytes_.resize(2 * (used + more));
    end_ = bytes_.data() + used;
  }

  std::vector<char> bytes_;
  char* end_ = nullptr;
};

}  // namespace hvtrace
