// A file that a trace or an export is written to.
#pragma once

#include <string>
#include <string_view>

#include "base/handles.hpp"

namespace hvtrace {

// Opening proves that the file can be written, and changes nothing: the old content goes at the first write,
// and a new file that was never written is removed again.
class OutputFile {
 public:
  // "-" is standard output. A new file is for its owner alone, who under sudo is the caller. Throws Error.
  explicit OutputFile(std::string path);
  OutputFile(OutputFile&&) = default;
  ~OutputFile();

  // Throws ReaderGone, or Error, also if a named pipe has stalled.
  void write(std::string_view bytes);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  // The output is a pipe, and nobody reads it any more.
  struct ReaderGone : std::exception {};

 private:
  std::string path_;
  Fd fd_;
  uint64_t size_ = 0;
  bool created_ = false;
  bool started_ = false;
};

// Whether both paths lead to one existing regular file.
bool same_file(const std::string& first, const std::string& second);

}  // namespace hvtrace
