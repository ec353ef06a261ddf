#include "wire/frame.hpp"

#include <sys/auxv.h>
#include <xxhash.h>

#include <atomic>
#include <cstring>

#include "base/machine_clock.hpp"

namespace hvtrace::wire {
namespace {

constexpr std::string_view kMagic = "\xf7HVT";

struct Header {
  std::array<char, 4> magic;
  uint32_t length;
  LinkId link;
  uint64_t number;
  uint32_t payload_check;
  uint32_t header_check;  // Lets a false start be rejected without waiting for `length` bytes.
};
static_assert(sizeof(Header) == 32);

uint32_t check_of(const void* bytes, size_t size) { return static_cast<uint32_t>(XXH3_64bits(bytes, size)); }

}  // namespace

void append_frame(std::string& bytes, const Frame& frame) {
  Header header{{},           static_cast<uint32_t>(frame.payload.size()),          frame.link,
                frame.number, check_of(frame.payload.data(), frame.payload.size()), 0};
  kMagic.copy(header.magic.data(), kMagic.size());
  header.header_check = check_of(&header, offsetof(Header, header_check));
  bytes.append(reinterpret_cast<const char*>(&header), sizeof header).append(frame.payload);
}

std::string encode_frame(const Frame& frame) {
  std::string bytes;
  append_frame(bytes, frame);
  return bytes;
}

void FrameDecoder::feed(std::string_view bytes) {
  buffer_.erase(0, std::exchange(start_, 0));
  buffer_ += bytes;
}

void FrameDecoder::skip() {
  const size_t candidate = std::min(buffer_.find(kMagic.front(), start_ + 1), buffer_.size());
  skipped_ += candidate - start_;
  start_ = candidate;
  waiting_since_.reset();
}

std::optional<Frame> FrameDecoder::next(Nanos now) {
  for (Header header{}; buffer_.size() - start_ >= sizeof header; skip()) {
    std::memcpy(&header, &buffer_[start_], sizeof header);
    if (buffer_.compare(start_, kMagic.size(), kMagic) != 0 || header.length > kMaxFrameBytes ||
        header.header_check != check_of(&header, offsetof(Header, header_check))) {
      continue;
    }
    const std::string_view payload = std::string_view(buffer_).substr(start_ + sizeof header, header.length);
    if (payload.size() < header.length) {
      if (!waiting_since_) waiting_since_ = now;
      if (now - *waiting_since_ < kPatience) break;
    } else if (header.payload_check == check_of(payload.data(), payload.size())) {
      start_ += sizeof header + payload.size();
      waiting_since_.reset();
      return Frame{header.link, header.number, payload};
    }
  }
  return std::nullopt;
}

// Not getrandom, which blocks in a guest that has just booted. The kernel's bytes for this process, the time
// and a counter differ between boots, restarts and calls.
uint64_t random_id() {
  static std::atomic<uint64_t> calls;
  const auto seed = static_cast<uint64_t>((read_clock(CLOCK_REALTIME) + continuous_now()).count()) + ++calls;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return XXH3_64bits_withSeed(reinterpret_cast<const void*>(::getauxval(AT_RANDOM)), 16, seed) | 1;
}

}  // namespace hvtrace::wire
