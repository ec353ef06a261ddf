#include "export/perfetto/packed_file.hpp"

#include <libdeflate.h>

#include <protozero/pbf_writer.hpp>
#include <utility>

namespace hvtrace::perfetto {
namespace {

constexpr int kQuickLevel = 1;
// The quickest level at which a trace of system calls stays within three times its .hvt.
constexpr int kTightLevel = 5;

std::shared_ptr<libdeflate_compressor> make_compressor(int level) {
  libdeflate_compressor* compressor = ::libdeflate_alloc_compressor(level);
  if (compressor == nullptr) throw std::bad_alloc();
  return {compressor, ::libdeflate_free_compressor};
}

}  // namespace

PackedFile::PackedFile(OutputFile file, bool compress)
    : file_(std::move(file)), compressor_(compress ? make_compressor(kQuickLevel) : nullptr) {}

void PackedFile::pack_tighter() {
  if (!compressor_ || std::exchange(is_tight_, true)) return;
  flush();
  compressor_ = make_compressor(kTightLevel);
}

PackedFile::~PackedFile() = default;

void PackedFile::pack() {
  enum Field : protozero::pbf_tag_type { kPacket = 1, kCompressedPackets = 50 };
  std::string stream(::libdeflate_zlib_compress_bound(compressor_.get(), plain_.size()), '\0');
  stream.resize(::libdeflate_zlib_compress(compressor_.get(), plain_.data(), plain_.size(), stream.data(),
                                           stream.size()));
  packed_.clear();
  protozero::pbf_writer trace(packed_);
  protozero::pbf_writer(trace, kPacket).add_bytes(kCompressedPackets, stream);
}

void PackedFile::add(std::string_view packets) {
  if (packets.empty()) return;
  if (!compressor_) return file_.write(packets);
  flush();
  plain_ = packets;
  packing_ = std::async(std::launch::async | std::launch::deferred, [this] { pack(); });
}

void PackedFile::flush() {
  if (!packing_.valid()) return;
  packing_.get();
  file_.write(packed_);
}

}  // namespace hvtrace::perfetto
