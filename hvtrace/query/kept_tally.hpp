// Keeps ledgers balanced behind a filter, by booking every record that did not come through as filtered.
#pragma once

#include <vector>

#include "record/sink.hpp"

namespace hvtrace {

class KeptTally {
 public:
  // Markers are not counted.
  void count(SourceId source, uint64_t records = 1) {
    if (raw(source) >= kept_.size()) kept_.resize(raw(source) + 1);
    kept_[raw(source)] += records;
  }

  void pass_on(const Definition& definition, Sink& next) const {
    const auto* status = std::get_if<SourceStatus>(&definition);
    if (status == nullptr) return next.define(definition);
    SourceStatus narrowed = *status;
    const uint64_t kept = raw(status->source) < kept_.size() ? kept_[raw(status->source)] : 0;
    // The ledger of a file that was cut short can be behind its records.
    narrowed.ledger.filtered += status->ledger.written - std::min(kept, status->ledger.written);
    narrowed.ledger.written = kept;
    next.define(narrowed);
  }

 private:
  std::vector<uint64_t> kept_;  // By source.
};

}  // namespace hvtrace
