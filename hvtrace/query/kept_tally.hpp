// Keeps ledgers balanced behind a filter, by booking every record that did not come through as filtered.
#pragma once

#include <vector>

#include "record/batch_builder.hpp"

namespace hvtrace {

class KeptTally {
 public:
  // Markers are not counted.
  void count(SourceId source, uint64_t records = 1) {
    if (raw(source) >= kept_.size()) kept_.resize(raw(source) + 1);
    kept_[raw(source)] += records;
  }

  // Call it before counting the batch's records.
  void pass_definitions(const Batch& batch, BatchBuilder& out) const {
    out.follow(batch, [this](Definition& definition) {
      auto* status = std::get_if<SourceStatus>(&definition);
      if (status == nullptr) return true;
      Ledger& ledger = status->ledger;
      const uint64_t kept = raw(status->source) < kept_.size() ? kept_[raw(status->source)] : 0;
      // The ledger of a file that was cut short can be behind its records.
      ledger.filtered += ledger.written - std::min(kept, ledger.written);
      ledger.written = kept;
      return true;
    });
  }

 private:
  std::vector<uint64_t> kept_;  // By source.
};

}  // namespace hvtrace
