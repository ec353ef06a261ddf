// hvtrace's end of its Parquet program.
#pragma once

#include <deque>
#include <span>

#include "base/child.hpp"
#include "base/output_file.hpp"
#include "export/parquet/protocol.hpp"

namespace hvtrace::columns {

// The program works on one request while the caller makes the next. It ends with the thread that made this
// object. Every call throws Error if the program fails or a file cannot be written.
class Encoder {
 public:
  // Throws Error, with the remedy, if this hvtrace has no such program.
  Encoder();

  uint32_t next_file_number() { return files_++; }
  // The answer goes to `output`.
  void ask(const Request& request, std::span<const std::string_view> blocks, const OutputFile& output);
  // Writes the answers that have come.
  void take_answers();
  // Waits for them all.
  void catch_up();

 private:
  void send(std::string_view bytes);
  void wait_for(short events);
  [[noreturn]] void fail(const std::string& otherwise);

  Fd socket_;
  Fd errors_;
  std::optional<Child> program_;
  uint32_t files_ = 0;
  std::deque<OutputFile> unanswered_;
  std::string received_;
};

}  // namespace hvtrace::columns
