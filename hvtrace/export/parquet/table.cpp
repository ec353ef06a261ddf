#include "export/parquet/table.hpp"

#include <algorithm>
#include <numeric>

namespace hvtrace::columns {

int32_t Table::Row::place_of(std::string_view value) {
  if (value.empty()) return -1;
  Dictionary& dictionary = column_->dictionary;
  const size_t before = dictionary.bytes().size();
  if (has_few_repeats(dictionary.entries(), row_)) dictionary.stop_looking_up();
  const int32_t place = dictionary.place_of(value);
  table_.text_bytes_ += dictionary.bytes().size() - before;
  return place;
}

Table::Table(Encoder& encoder, OutputFile file, std::span<const Column> columns, const TraceInfo& trace)
    : encoder_(encoder), file_(std::move(file)), number_(encoder.next_file_number()) {
  if (trace.wall_clock_at_start > 0ns)
    wall_offset_ = std::clamp(trace.wall_clock_at_start - trace.start, -kNever, kNever);
  std::vector<Column> all{{"ts", Type::kRising}, {"time", Type::kTime}, {"wall_ns", Type::kRising}};
  all.insert(all.end(), columns.begin(), columns.end());
  std::vector<std::string> described;
  for (const Column& column : all) {
    // If all columns began at the same place in a page, a row's values would crowd each other out of the
    // cache.
    const size_t stagger = columns_.size() * 192;
    UninitializedVector<char> storage(stagger + kGroupRows * width_of(column.type));
    char* const bytes = storage.data() + stagger;
    columns_.push_back({column.type, std::move(storage), bytes});
    described.push_back(static_cast<char>(column.type) + std::string(column.name));
  }
  encoder_.ask({Request::Verb::kOpen, number_, all.size()},
               std::vector<std::string_view>(described.begin(), described.end()), file_);
}

void Table::sort_group() {
  const auto* times = reinterpret_cast<const int64_t*>(columns_.front().bytes);
  if (std::is_sorted(times, times + rows_)) return;
  std::vector<uint32_t> order(rows_);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) { return times[a] < times[b]; });
  for (Values& column : columns_) {
    const size_t width = width_of(column.type);
    const std::vector<char> old(column.bytes, column.bytes + rows_ * width);
    for (size_t row = 0; row < rows_; ++row)
      std::memcpy(&column.bytes[row * width], &old[order[row] * width], width);
  }
}

void Table::end_group() {
  if (rows_ == 0) return;
  sort_group();
  std::vector<std::string_view> blocks;
  for (const Values& column : columns_) {
    const size_t width = width_of(column.type);
    const bool all_equal = std::memcmp(column.bytes, column.bytes + width, (rows_ - 1) * width) == 0;
    blocks.emplace_back(column.bytes, all_equal ? width : rows_ * width);
    if (column.type == Type::kText)
      blocks.insert(blocks.end(), {column.dictionary.offsets(), column.dictionary.bytes()});
  }
  encoder_.ask({Request::Verb::kRows, number_, rows_}, blocks, file_);
  for (Values& column : columns_) column.dictionary.clear();
  rows_ = text_bytes_ = 0;
  ++group_;
}

void Table::end() {
  end_group();
  encoder_.ask({Request::Verb::kClose, number_, 0}, {}, file_);
}

}  // namespace hvtrace::columns
