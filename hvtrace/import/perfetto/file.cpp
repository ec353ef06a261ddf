// Perfetto's traces: the framing of packets, their compression, and finding the next one after damage.
#include <zlib.h>
#include <zstd.h>

#include "base/handles.hpp"
#include "import/importers.hpp"
#include "import/perfetto/packets.hpp"

namespace hvtrace::import {
namespace {

using perfetto::BadMessage;
using perfetto::MessageField;

constexpr char kPacketKey = 0x0a;
constexpr size_t kLongestFrameHead = 1 + protozero::max_varint_length;
// Both as it is stored and unpacked. Perfetto's own writers stay under 512 KB.
constexpr size_t kLargestPacket = size_t{64} << 20;
enum PackedField : uint32_t { kZlibPackets = 50, kZstdPackets = 133 };
constexpr std::string_view kZlibKey = "\x92\x03";

struct PacketFrame {
  size_t head_bytes;
  size_t bytes;
};

// Of the length that follows a key of `key_bytes`.
std::optional<PacketFrame> frame_after(std::string_view bytes, size_t key_bytes) {
  uint64_t length = 0;
  for (size_t at = key_bytes; at < std::min(bytes.size(), key_bytes + 5); ++at) {
    length |= (static_cast<uint64_t>(bytes[at]) & 0x7f) << 7 * (at - key_bytes);
    if ((bytes[at] & 0x80) == 0)
      return length <= kLargestPacket ? std::optional(PacketFrame{at + 1, length}) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<PacketFrame> frame_at(std::string_view bytes) {
  return bytes.starts_with(kPacketKey) ? frame_after(bytes, 1) : std::nullopt;
}

// Whether it has the fields of a packet: few, and at least one message.
bool looks_like_packet(std::string_view packet) {
  constexpr size_t kMostFields = 32;
  size_t fields = 0;
  bool has_message = false;
  try {
    perfetto::for_each_field(packet, [&](const MessageField& field) {
      if (++fields > kMostFields) throw BadMessage{""};
      has_message |= field.has_bytes;
    });
  } catch (const BadMessage&) {
    return false;
  }
  return has_message;
}

// Whether a whole packet starts here, with another or the end right after it.
bool starts_packet(std::string_view bytes) {
  const auto frame = frame_at(bytes);
  if (!frame || frame->head_bytes + frame->bytes > bytes.size()) return false;
  const std::string_view rest = bytes.substr(frame->head_bytes + frame->bytes);
  return (rest.empty() || rest.front() == kPacketKey) &&
         looks_like_packet(bytes.substr(frame->head_bytes, frame->bytes));
}

// `step` unpacks more into the room that it is given, and returns how much, and whether there is more.
template <class Step>
std::string unpack_by(Step step) {
  std::string plain;
  for (size_t filled = 0; true;) {
    if (filled >= kLargestPacket) throw BadMessage{"the packet unpacks to more than 64 MiB"};
    if (filled == plain.size()) plain.resize(std::max(2 * filled, size_t{64} << 10));
    const auto [bytes, goes_on] = step(plain.data() + filled, plain.size() - filled);
    filled += bytes;
    if (goes_on) continue;
    plain.resize(filled);
    return plain;
  }
}

// A stream that is cut short gives what it has. One that fails its checksum gives nothing, since any of it
// may be wrong.
std::string unpack_zlib(std::string_view packed) {
  constexpr int kZlibOrGzip = MAX_WBITS + 32;
  z_stream stream{};
  if (::inflateInit2(&stream, kZlibOrGzip) != Z_OK) throw std::bad_alloc();
  const Owned<z_stream, ::inflateEnd> owner{&stream};
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
  stream.avail_in = static_cast<uInt>(packed.size());
  return unpack_by([&](char* room, size_t size) {
    stream.next_out = reinterpret_cast<Bytef*>(room);
    stream.avail_out = static_cast<uInt>(size);
    const int code = ::inflate(&stream, Z_NO_FLUSH);
    if (code != Z_OK && code != Z_STREAM_END && code != Z_BUF_ERROR)
      throw BadMessage{"the packet's compressed data is damaged"};
    return std::pair(size - stream.avail_out, code == Z_OK);
  });
}

std::string unpack_zstd(std::string_view packed) {
  const Owned<ZSTD_DCtx, ZSTD_freeDCtx> context{ZSTD_createDCtx()};
  if (!context) throw std::bad_alloc();
  ZSTD_inBuffer input{packed.data(), packed.size(), 0};
  return unpack_by([&](char* room, size_t size) {
    ZSTD_outBuffer output{room, size, 0};
    if (ZSTD_isError(ZSTD_decompressStream(context.get(), &output, &input)) != 0)
      throw BadMessage{"the packet's compressed data is damaged"};
    return std::pair(output.pos, input.pos < input.size || output.pos == size);
  });
}

class PerfettoFile {
 public:
  PerfettoFile(ByteStream& bytes, Stage& stage) : bytes_(bytes), stage_(stage), packets_(stage) {}

  void read() {
    for (std::string_view head; !(head = bytes_.peek(kLongestFrameHead)).empty();) {
      start_ = bytes_.offset();
      const auto frame = frame_at(head);
      const size_t size = frame ? frame->head_bytes + frame->bytes : 0;
      const std::string_view ahead = bytes_.peek(size + 1);
      // A length that is wrong would take good packets along.
      const bool is_followed = ahead.size() == size || (ahead.size() > size && ahead[size] == kPacketKey);
      if (frame && (is_followed || (ahead.size() > size &&
                                    looks_like_packet(ahead.substr(frame->head_bytes, frame->bytes))))) {
        add(ahead.substr(frame->head_bytes, frame->bytes));
        bytes_.skip(size);
      } else {
        if (frame && ahead.size() < size) add_cut(ahead.substr(frame->head_bytes));
        skip_damage();
      }
    }
    packets_.finish();
  }

 private:
  void reject(const std::string& why) { stage_.reject("byte " + std::to_string(start_), why); }

  void add(std::string_view packet) {
    std::optional<std::string> plain;
    try {
      perfetto::for_each_field(packet, [&](const MessageField& field) {
        if (field.tag == kZlibPackets) plain = unpack_zlib(field.bytes);
        if (field.tag == kZstdPackets) plain = unpack_zstd(field.bytes);
      });
    } catch (const BadMessage& bad) {
      reject(bad.why);
      return packets_.note_gap("damaged");
    }
    if (!plain) return add_plain(packet);
    if (!add_unpacked(*plain)) reject("the compressed packets end in the middle of one");
  }

  void add_plain(std::string_view packet) {
    try {
      packets_.add(packet);
    } catch (const BadMessage& bad) {
      reject(bad.why);
    }
  }

  // False if something is left over.
  bool add_unpacked(std::string_view plain) {
    for (auto frame = frame_at(plain); frame && frame->head_bytes + frame->bytes <= plain.size();
         frame = frame_at(plain)) {
      add_plain(plain.substr(frame->head_bytes, frame->bytes));
      plain.remove_prefix(frame->head_bytes + frame->bytes);
    }
    return plain.empty();
  }

  // The file ends inside this packet. If it is compressed, the packets at its start are whole.
  void add_cut(std::string_view packet) {
    const auto inner = packet.starts_with(kZlibKey) ? frame_after(packet, kZlibKey.size()) : std::nullopt;
    try {
      if (inner) add_unpacked(unpack_zlib(packet.substr(inner->head_bytes)));
    } catch (const BadMessage&) {
      // It is damaged as well, and is counted as that.
    }
  }

  void skip_damage() {
    constexpr size_t kLargestSought = size_t{1} << 20;
    bool all_zero = true;
    std::string_view ahead = bytes_.peek(1);
    do {
      all_zero &= ahead.front() == '\0';
      bytes_.skip(1);
      ahead = bytes_.peek(kLargestSought);
    } while (!ahead.empty() && !starts_packet(ahead));
    // The unused end of a buffer is zeros.
    if (all_zero && ahead.empty()) return;
    reject(ahead.empty() ? "the file is cut short or damaged here, and nothing after it can be read"
                         : "the " + format_count(bytes_.offset() - start_) + " bytes from here are damaged");
    if (!ahead.empty()) packets_.note_gap("damaged");
  }

  ByteStream& bytes_;
  Stage& stage_;
  perfetto::Packets packets_;
  uint64_t start_ = 0;  // Of the packet at hand.
};

}  // namespace

bool is_perfetto(std::string_view head) {
  const auto frame = frame_at(head);
  if (!frame) return false;
  // Text may start with a newline too.
  const std::string_view start = head.substr(0, 256);
  const bool is_binary =
      std::any_of(start.begin(), start.end(), [](char byte) { return static_cast<uint8_t>(byte) < '\t'; });
  return is_binary && (starts_packet(head) || head.substr(frame->head_bytes).starts_with(kZlibKey));
}

void import_perfetto(ByteStream& bytes, Stage& stage) { PerfettoFile(bytes, stage).read(); }

}  // namespace hvtrace::import
