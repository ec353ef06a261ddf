// A recording's output files. One that fails takes neither the others nor the ledger with it.
#pragma once

#include "export/outputs.hpp"
#include "record/catalog.hpp"

namespace hvtrace {

// No call throws but the constructor, which throws as Outputs does.
class GuardedOutputs final : public Sink {
 public:
  explicit GuardedOutputs(const std::vector<std::string>& paths);

  // Of the first output that failed. Empty if none has.
  const std::string& failure() const { return failure_; }
  bool is_whole(size_t output) const { return healthy_[output]; }
  // Whether the first output has this size, with all its full blocks.
  bool has_reached(uint64_t bytes);

  void write(const SharedBatch& batch) override;
  void flush() override;
  // A .hvt file that failed is closed with what it has, and the rest is booked as lost.
  void finish() override;

 private:
  template <class Call>
  void each(Call call);

  std::vector<std::string> paths_;
  Outputs outputs_;
  std::vector<bool> healthy_;
  Catalog catalog_;
  std::string failure_;
  size_t first_failed_ = 0;
};

}  // namespace hvtrace
