// The memory that a firmware traces into.
#pragma once

#include <hvtrace/dsp.h>

#include <string>

#include "base/handles.hpp"

namespace hvtrace::dsp {

// Its contents are untrusted and can change at any moment. Read them a word at a time: a device's memory may
// allow nothing else.
class Region {
 public:
  // PATH[@OFFSET], for a file, a PCI resource, a UIO device's first map, or /dev/mem. Throws Error, also if
  // another process has the region.
  explicit Region(const std::string& spec);

  const std::string& spec() const { return spec_; }
  volatile hvt_dsp_region& header() const { return *reinterpret_cast<volatile hvt_dsp_region*>(start_); }
  // The text, and then the ring.
  const volatile uint32_t* body() const { return reinterpret_cast<volatile uint32_t*>(&header() + 1); }
  // Maps that much of the body, which moves it and the header. False if the memory ends sooner.
  bool reach(uint64_t body_words);

 private:
  std::string spec_;
  Fd fd_;
  uint64_t offset_ = 0;
  uint64_t size_ = UINT64_MAX;  // Of the whole file or device, where it tells.
  bool uio_ = false;
  Mapping mapping_;
  std::byte* start_ = nullptr;
  uint64_t mapped_ = 0;
};

}  // namespace hvtrace::dsp
