// Writes runs of packets as compressed packets.
#pragma once

#include <future>
#include <memory>

#include "base/output_file.hpp"

struct libdeflate_compressor;

namespace hvtrace::perfetto {

// One run is compressed on another thread while the next is made. Only the caller's thread writes the file.
class PackedFile {
 public:
  // Perfetto wants a compressed packet to stay under 512 KB.
  static constexpr size_t kFullRunBytes = size_t{384} << 10;

  // Without `compress` it writes the packets as they are.
  PackedFile(OutputFile file, bool compress);
  ~PackedFile();

  // Whole packets, framed as in a file.
  void add(std::string_view packets);
  // From now on. It takes twice the time, and saves a fifth on the kernel's events but little on others.
  void pack_tighter();
  // Returns once all is written.
  void flush();
  const std::string& path() const { return file_.path(); }

 private:
  void pack();

  OutputFile file_;
  std::shared_ptr<libdeflate_compressor> compressor_;  // Null if it does not compress.
  bool is_tight_ = false;
  // These two belong to the other thread while `packing_` is valid.
  std::string plain_;
  std::string packed_;
  std::future<void> packing_;
};

}  // namespace hvtrace::perfetto
