// Finds what can be read in a data stream that the library refuses as a whole.
//
// Only the library knows the stream's layout, and it does not say where it failed. So it is shown copies of
// parts, each in a child of its own, until the parts that it reads are known.
#pragma once

#include <string>
#include <vector>

#include "base/files.hpp"

namespace hvtrace::import::ctf {

// A part of a stream's file, in the file's order.
struct Piece {
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t padding = 0;          // The bytes that complete its last packet, which was cut.
  uint64_t events = UINT64_MAX;  // Only so many can be trusted. With 0, the piece is damage.
};

// A temporary trace, which has another's metadata and one piece of one of its streams at a time.
class PieceFolder {
 public:
  explicit PieceFolder(const std::string& trace);

  // Throws Error.
  void show(const std::string& stream, const Piece& piece, char filler = 0) const;
  const std::string& path() const { return folder_.path(); }

 private:
  TempFolder folder_;
};

// Zeros where a buffer was unused are in no piece. `trials_left` is shared by the streams of a trace; once it
// is spent, all that is left counts as damage.
std::vector<Piece> salvage(const PieceFolder& folder, const std::string& stream, size_t& trials_left);

// Whether the library accepts the folder's metadata.
bool has_sound_metadata(const PieceFolder& folder);

}  // namespace hvtrace::import::ctf
