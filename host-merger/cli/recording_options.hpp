// The options that `record` and `start` share.
#pragma once

#include "cli/storage_options.hpp"
#include "recorder/recording_config.hpp"

namespace hvtrace::cli {

Command& add_gpu_option(Command& command, bool& gpu);

class RecordingOptions {
 public:
  void add_to(Command& command);
  // With `usual` unless an option chooses the mode. Throws UsageError.
  RecordingConfig config(StorageMode usual) const;

  std::vector<std::string> outputs;

 private:
  RecordingConfig config_;
  StorageOptions storage_;
  bool gpu_ = false;
  bool no_kernel_ = false;
  std::string clock_ = "continuous";
  std::string late_ = "keep";
};

}  // namespace hvtrace::cli
