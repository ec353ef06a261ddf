// An input of `merge`: what the user said about it, and its bytes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "clock/clock_spec.hpp"

struct gzFile_s;

namespace hvtrace::import {

// A time as a file gives it: ticks of its clock, unwrapped. Within [-kNever, kNever].
enum class Stamp : int64_t {};

// No machine has been up for 31 years, so such a time counts from 1970.
inline constexpr Nanos kEarliestWallClock{1'000'000'000'000'000'000};

struct SyncPoint {
  Stamp stamp;
  Nanos time;
};

struct InputOptions {
  std::string path;
  std::string format{};  // Empty to go by the content.
  std::string machine{};
  std::string pattern{};
  std::optional<Rate> rate{};
  uint32_t bits = 64;
  std::optional<Nanos> wrap{};  // The period of its clock, in place of `bits`.
  std::optional<Nanos> unit{};  // Of the numbers that are its times.
  std::optional<Nanos> zone{};  // These two are for dates that have none.
  std::optional<int> year{};
  std::optional<Tid> guest_of{};  // Its hypervisor on the host: the process, or one of its vCPUs' threads.
  std::optional<Nanos> offset{};
  std::vector<SyncPoint> syncs{};

  // Whether the user has said where it lies on the trace's clock.
  bool placed() const { return offset || !syncs.empty(); }
  // The file's name, without folders and extensions.
  std::string stem() const;
};

// "19.2MHz", "32768"; "-1.5s"; "1000=2.5s", where a bare number is nanoseconds. All throw UsageError.
Rate parse_rate(std::string_view text);
Nanos parse_signed_duration(std::string_view text);
SyncPoint parse_sync(std::string_view text);

// The decimal number, which may have a sign, a fraction and an exponent, times 10^shift, rounded. It takes no
// detour through a double. Empty if it is no number, or beyond kNever.
std::optional<int64_t> parse_scaled(std::string_view text, int shift);

// What stands above a text's first record is a banner, and is passed over. But a line with a time is no
// banner.
bool has_a_time(std::string_view line);

using Warn = std::function<void(const std::string&)>;

// Reads forward only, so a pipe will do. Gzip is undone on the way.
class ByteStream {
 public:
  static constexpr size_t kMaxLineBytes = size_t{4} << 20;
  static constexpr size_t kRewindBytes = size_t{64} << 10;

  // "-" is standard input. Throws Error, as does every read.
  explicit ByteStream(const std::string& path);
  struct InMemory {
    std::string_view bytes;
  };
  explicit ByteStream(InMemory memory) : buffer_(memory.bytes) {}

  // At least `bytes`, unless the stream ends first. Valid until the next peek or take.
  std::string_view peek(size_t bytes) {
    if (buffer_.size() - next_ < bytes) fill(bytes);
    return std::string_view(buffer_).substr(next_);
  }
  // No more than peek() has shown.
  void skip(size_t bytes) { next_ += bytes; }
  // Goes back to that offset, or as near as it can, which is at least kRewindBytes.
  void rewind_to(uint64_t offset) { next_ = std::max(offset, dropped_) - dropped_; }
  // Fewer only at the end.
  std::string_view take(size_t bytes);
  void skip_byte_order_mark();

  // The next line that is not blank, without its LF, CRLF or CR. Throws Error past kMaxLineBytes.
  std::optional<std::string_view> next_line();
  uint64_t line_number() const { return lines_; }

  uint64_t offset() const { return dropped_ + next_; }
  // From 0 to 1; negative if the size is not known.
  double done() const;
  bool compressed() const;
  // Why a gzip stream ended early, as in "cut short". Empty if it did not.
  std::string_view damage() const { return damage_; }
  // When the file was last written, since 1970; 0 for a pipe.
  Nanos modified() const { return modified_; }

 private:
  void fill(size_t bytes);

  std::shared_ptr<gzFile_s> file_;
  uint64_t size_ = 0;
  std::string buffer_;
  size_t next_ = 0;
  uint64_t dropped_ = 0;
  uint64_t lines_ = 0;
  bool ended_ = false;
  std::string_view damage_;
  Nanos modified_{};
};

// A little-endian number at `offset`, which the caller has checked.
template <class Number>
Number load(std::string_view bytes, size_t offset) {
  Number number;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number, offset);
  return number;
}

inline std::string_view until_nul(std::string_view bytes) { return bytes.substr(0, bytes.find('\0')); }

}  // namespace hvtrace::import
