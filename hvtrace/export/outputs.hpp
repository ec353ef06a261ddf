// Output files, whose formats follow their extensions.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/output_folder.hpp"
#include "export/perfetto_options.hpp"
#include "record/sink.hpp"

namespace hvtrace {

struct OutputOptions {
  PerfettoOptions perfetto{};
  std::string host{};  // For Parquet, in place of the name that the trace has.
};

// One file or folder, and the sink that fills it.
class Output {
 public:
  // Throws UsageError for an unknown extension, and Error if it cannot be written.
  Output(const std::string& path, OldOutput old, const OutputOptions& options);

  Sink& sink() { return *sink_; }
  // These three are as in OutputFile. Close it once the sink is finished.
  void close() { file_ ? file_->close() : folder_->close(); }
  uint64_t size() const { return file_ ? file_->size() : folder_->size(); }
  std::string content_path() const { return file_ ? file_->content_path() : ""; }

 private:
  std::optional<OutputFile> file_;
  std::unique_ptr<OutputFolder> folder_;
  std::unique_ptr<Sink> sink_;
};

class Outputs final : private Sink {
 public:
  // Throws as Output does. No file changes until there is something to put in it.
  explicit Outputs(const std::vector<std::string>& paths, OldOutput old = OldOutput::kOverwrite,
                   const OutputOptions& options = {});

  // Fills them all. Its finish() also closes them.
  Sink& sink() { return *this; }
  Output& operator[](size_t index) { return outputs_[index]; }

 private:
  void write(const SharedBatch& batch) override { all_.write(batch); }
  void flush() override { all_.flush(); }
  void finish() override;

  std::vector<Output> outputs_;
  Fanout all_;
};

}  // namespace hvtrace
