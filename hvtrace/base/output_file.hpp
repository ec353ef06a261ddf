// A file that a trace or an export is written to.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/output_place.hpp"

namespace hvtrace {

// Opening proves that the file can be written, and changes nothing: the old content goes at the first write,
// and a new file that was never written is removed again. From opening to close(), a lock keeps out every
// other OutputFile, of any process.
class OutputFile {
 public:
  // "-" is standard output. Throws Error, which may be OutputTaken.
  explicit OutputFile(const std::string& path, OldOutput old = OldOutput::kOverwrite);
  OutputFile(const OutputPlace& place, OldOutput old);
  OutputFile(OutputFile&&) = default;

  // A file that appears whole or not at all. It has a hidden name until close(), which gives it `mode` and
  // puts it in the place of any file at `path`. Throws Error.
  static OutputFile whole(const std::string& path, mode_t mode);

  // Another handle to the same file, for the one who closes it after a sink has written it.
  OutputFile share() const { return OutputFile(state_); }

  // Throws ReaderGone, or Error, also if a named pipe has stalled.
  void write(std::string_view bytes);
  // Call it before saying that the file was written. Throws Error if its path does not lead to what was
  // written; the content of a file that has no name any more is first saved under a new one.
  void close();

  const std::string& path() const;
  uint64_t size() const;
  // Leads to what was written, whatever has become of path(). Empty if that is in no regular file.
  std::string content_path() const;

  // The output is a pipe, and nobody reads it any more.
  struct ReaderGone : std::exception {};

 private:
  friend class OutputFolder;
  struct State;

  explicit OutputFile(std::shared_ptr<State> state) : state_(std::move(state)) {}
  // The parts of close(). The first and the last may throw Error.
  void release();
  void publish();
  bool is_at(const std::string& path) const;
  void copy_to(OutputFile copy) const;

  std::shared_ptr<State> state_;
};

// Whether an OutputFile has this file, or the OutputFolder at this path, now.
bool is_being_written(const std::string& path);

// Whether both paths lead to one existing regular file.
bool same_file(const std::string& first, const std::string& second);

}  // namespace hvtrace
