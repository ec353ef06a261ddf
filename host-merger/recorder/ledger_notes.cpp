#include "recorder/ledger_notes.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace hvtrace {

std::vector<std::string> ledger_notes(const Catalog& catalog) {
  std::vector<std::string> notes;
  for (const SourceInfo& source : catalog.sources()) {
    const SourceStatus& status = catalog.status(source.id);
    const std::string who = catalog.machine(source.machine).name + "/" + source.name;
    for (const Fate& fate : kFates) {
      const uint64_t count = status.ledger.*fate.count;
      if (count > 0)
        notes.push_back(fmt::format("{}: {} records {}", who, format_count(count), fate.explanation));
    }
    if (status.ending >= Ending::kVanished && source.role != SourceRole::kCollector) {
      notes.push_back(who + ": how many records it had not yet delivered cannot be known");
    }
    if (status.clock_method == "one-sided" && status.ledger.written > 0) {
      notes.push_back(who +
                      ": its clock is bounded on one side only; its records may be older than they appear");
    }
  }
  return notes;
}

}  // namespace hvtrace
