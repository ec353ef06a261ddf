// Keeps the agent in memory while its guest pages, so that it goes on answering the host.
#pragma once

#include <string>

namespace hvtrace::agent {

// It locks the program, and those pages of its heaps and stacks that have been touched. Programs' arenas are
// sparse and large, and mapped files are not the agent's, so both are left alone.
class MemoryLock {
 public:
  // Before any arena is mapped. An agent with a limit on locked memory locks nothing.
  MemoryLock();

  // Takes in the memory that has been mapped since the last call. It costs one small read if there is none.
  void renew();

 private:
  bool locks_;
  std::string size_;  // Of the address space, in pages.
};

}  // namespace hvtrace::agent
