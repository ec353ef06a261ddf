// Withdraws the names of threads that are long gone, so that a recording of weeks stays in fixed memory.
#pragma once

#include <deque>
#include <unordered_map>

#include "wire/messages.hpp"

namespace hvtrace {

// Names wait in a queue, and leave it only while it is too long. One whose thread is found gone goes round
// once more, so it outlives its thread by about `kept` newer names.
class NameReaper {
 public:
  explicit NameReaper(size_t kept = 32'768) : kept_(kept) {}

  // Takes each report of this machine's collector. Returns what is to be reported after it, mostly nothing.
  wire::ThreadNames observe(const wire::Report& report);

 private:
  size_t kept_;
  std::deque<Tid> queue_;
  std::unordered_map<Tid, bool> found_gone_;
};

}  // namespace hvtrace
