// Output files, whose formats follow their extensions.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "record/sink.hpp"

namespace hvtrace {

class Outputs {
 public:
  // Throws UsageError for an unknown extension, and Error if a file cannot be written. No file changes until
  // there is something to put in it.
  explicit Outputs(const std::vector<std::string>& paths);

  void add(std::unique_ptr<Sink> sink);
  Sink& sink() { return all_; }
  Sink& sink(size_t output) { return *sinks_[output]; }

 private:
  std::vector<std::unique_ptr<Sink>> sinks_;
  Fanout all_;
};

}  // namespace hvtrace
