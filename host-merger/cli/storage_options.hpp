// The options that say what is kept.
#pragma once

#include "base/command_line.hpp"
#include "storage/storage_config.hpp"

namespace hvtrace::cli {

class StorageOptions {
 public:
  void add_to(Command& command);
  // A mode of `usual` needs no output. Throws UsageError for options that contradict each other.
  StorageConfig config(StorageMode usual, bool has_outputs) const;

 private:
  void parse_rotation(const std::string& text);

  StorageConfig config_;
  std::string mode_;
  bool has_size_ = false;
  std::optional<uint64_t> keep_;
};

}  // namespace hvtrace::cli
