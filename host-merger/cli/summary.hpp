// How each source of a trace fared, for people.
#pragma once

#include <string>
#include <vector>

#include "record/catalog.hpp"
#include "record/sink.hpp"
#include "recorder/ledger_notes.hpp"

namespace hvtrace::cli {

// Follows a stream's definitions.
class CatalogSink final : public Sink {
 public:
  void write(const SharedBatch& batch) override { catalog = batch->catalog; }
  void flush() override {}
  void finish() override {}

  Catalog catalog;
};

// Columns are as wide as their widest cell. `alignment` has an l or an r for each.
std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

// A row for each source: records, losses, error bound, clock and ending.
std::string source_table(const Catalog& catalog);

}  // namespace hvtrace::cli
