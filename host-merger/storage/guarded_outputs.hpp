// A recording's output files. One that fails takes neither the others nor the ledger with it.
#pragma once

#include "export/outputs.hpp"
#include "record/catalog.hpp"

namespace hvtrace {

// No call throws but the constructor, which throws as Outputs does.
class GuardedOutputs final : public Sink {
 public:
  explicit GuardedOutputs(const std::vector<std::string>& paths, OldOutput old = OldOutput::kOverwrite);

  // Of the first output that could not be written. Empty if all could.
  const std::string& failure() const { return failure_; }
  // After finish(): what became of those that were deleted, replaced or changed. Empty if none was.
  const std::string& losses() const { return losses_; }
  bool is_whole(size_t output) const { return healthy_[output]; }
  // As in OutputFile.
  std::string content_path(size_t output) { return outputs_[output].content_path(); }
  // Of all outputs together.
  uint64_t size();
  // Whether the first output has this size, with all its full blocks.
  bool has_reached(uint64_t bytes);

  void write(const SharedBatch& batch) override;
  void flush() override;
  // A .hvt file that failed is closed with what it has, and the rest is booked as lost.
  void finish() override;

 private:
  template <class Call>
  void each(Call call);
  void seal_output(size_t output);

  std::vector<std::string> paths_;
  Outputs outputs_;
  std::vector<bool> healthy_;
  Catalog catalog_;
  std::string failure_;
  std::string losses_;
  size_t first_failed_ = 0;
};

// Two messages as one. Either may be empty.
std::string joined_problems(const std::string& first, const std::string& second);

}  // namespace hvtrace
