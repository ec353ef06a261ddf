// hvtrace-parquet, the program behind protocol.hpp. Apache Arrow loads over a hundred libraries, and some
// builds need a C++ library of their own, so it stays out of hvtrace's process.
#include <arrow/array/array_base.h>
#include <arrow/array/array_dict.h>
#include <arrow/array/array_primitive.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/data.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_generate.h>
#include <parquet/arrow/writer.h>
#include <parquet/exception.h>
#include <parquet/properties.h>
#include <unistd.h>

#include <cstdio>
#include <map>

#include "export/parquet/protocol.hpp"

namespace hvtrace::columns {
namespace {

constexpr int kZstdLevel = 1;
constexpr int64_t kBatchRows = 8192;
// Arrow stops making a column's dictionary at this size. One that hvtrace has made is taken whole.
constexpr int64_t kMostLookedUpBytes = 64 << 10;

template <class Value>
Value checked(arrow::Result<Value> result) {
  PARQUET_THROW_NOT_OK(result.status());
  return std::move(result).ValueUnsafe();
}

// False at the end of the input.
bool receive(void* into, uint64_t bytes) {
  for (auto* at = static_cast<char*>(into); bytes > 0;) {
    const ssize_t got = TEMP_FAILURE_RETRY(::read(STDIN_FILENO, at, bytes));
    if (got <= 0) return false;
    at += got;
    bytes -= static_cast<uint64_t>(got);
  }
  return true;
}

std::shared_ptr<arrow::Buffer> receive_block() {
  int64_t bytes = 0;
  const bool has_length = receive(&bytes, sizeof bytes);
  std::shared_ptr<arrow::Buffer> block = checked(arrow::AllocateBuffer(bytes));
  if (!has_length || !receive(block->mutable_data(), static_cast<uint64_t>(bytes)))
    throw std::runtime_error("the input ends inside a request");
  return block;
}

// Holds what Arrow has written of a file since the last answer.
class Pending final : public arrow::io::OutputStream {
 public:
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Write(const void* data, int64_t bytes) override {
    bytes_.append(static_cast<const char*>(data), static_cast<size_t>(bytes));
    position_ += bytes;
    return arrow::Status::OK();
  }

  void answer() {
    const uint64_t length = bytes_.size();
    if (std::fwrite(&length, sizeof length, 1, stdout) != 1 ||
        std::fwrite(bytes_.data(), 1, length, stdout) != length || std::fflush(stdout) != 0)
      throw std::runtime_error("hvtrace has gone");
    bytes_.clear();
  }

 private:
  std::string bytes_;
  int64_t position_ = 0;
};

std::shared_ptr<arrow::DataType> arrow_type(Type type) {
  switch (type) {
    case Type::kLong:
    case Type::kRising:
      return arrow::int64();
    case Type::kTime:
      // Spark reads no timestamp of nanoseconds.
      return arrow::timestamp(arrow::TimeUnit::MICRO, "UTC");
    case Type::kUnsigned:
      return arrow::uint64();
    case Type::kInt:
      return arrow::int32();
    case Type::kReal:
      return arrow::float64();
    case Type::kBool:
      return arrow::boolean();
    case Type::kText:
      return arrow::dictionary(arrow::int32(), arrow::utf8());
  }
  throw std::runtime_error(
      "a column has an unknown type; hvtrace and this program are of different releases");
}

// `values` has one for each row, or one for them all.
template <class Value, class Test>
std::shared_ptr<arrow::Buffer> bits_of(const arrow::Buffer& values, int64_t rows, Test test) {
  std::shared_ptr<arrow::Buffer> bits = checked(arrow::AllocateBitmap(rows));
  const auto* value = values.data_as<Value>();
  if (values.size() == sizeof(Value)) {
    arrow::bit_util::SetBitsTo(bits->mutable_data(), 0, rows, test(*value));
  } else {
    arrow::internal::GenerateBitsUnrolled(bits->mutable_data(), 0, rows, [&] { return test(*value++); });
  }
  return bits;
}

template <class Value>
std::shared_ptr<arrow::Buffer> for_each_row(const std::shared_ptr<arrow::Buffer>& values, int64_t rows) {
  if (values->size() != sizeof(Value)) return values;
  return arrow::Buffer::FromVector(std::vector<Value>(static_cast<size_t>(rows), *values->data_as<Value>()));
}

// For a column with few repeats, whose dictionary Arrow would take long to look through.
std::shared_ptr<arrow::Array> spelled_out(const arrow::DictionaryArray& column) {
  const auto& places = static_cast<const arrow::Int32Array&>(*column.indices());
  const auto& texts = static_cast<const arrow::StringArray&>(*column.dictionary());
  arrow::StringBuilder rows;
  for (const std::optional<int32_t> place : places)
    PARQUET_THROW_NOT_OK(place ? rows.Append(texts.GetView(*place)) : rows.AppendNull());
  return checked(rows.Finish());
}

std::shared_ptr<arrow::Array> receive_column(Type type, int64_t rows) {
  std::shared_ptr<arrow::Buffer> values = receive_block();
  std::shared_ptr<arrow::Buffer> present;
  if (type == Type::kBool) {
    values = bits_of<uint8_t>(*values, rows, [](uint8_t value) { return value != 0; });
  } else if (width_of(type) == sizeof(int32_t)) {
    present = bits_of<int32_t>(*values, rows, [](int32_t value) { return value >= 0; });
    values = for_each_row<int32_t>(values, rows);
  } else {
    const int64_t null = type == Type::kUnsigned ? 0 : kNullLong;
    if (type != Type::kReal)
      present = bits_of<int64_t>(*values, rows, [null](int64_t value) { return value != null; });
    values = for_each_row<int64_t>(values, rows);
  }
  const auto data = arrow::ArrayData::Make(arrow_type(type), rows, {present, values});
  if (data->GetNullCount() == 0) data->buffers[0] = nullptr;
  if (type == Type::kText) {
    const std::shared_ptr<arrow::Buffer> offsets = receive_block();
    const int64_t entries = offsets->size() / int64_t{sizeof(int32_t)} - 1;
    data->dictionary = arrow::ArrayData::Make(arrow::utf8(), entries, {nullptr, offsets, receive_block()}, 0);
    if (has_few_repeats(static_cast<uint64_t>(entries), static_cast<uint64_t>(rows)))
      return spelled_out(arrow::DictionaryArray(data));
  }
  return arrow::MakeArray(data);
}

class File {
 public:
  explicit File(uint64_t columns) {
    parquet::WriterProperties::Builder properties;
    properties.compression(parquet::Compression::ZSTD)->compression_level(kZstdLevel);
    // A row group's column is mostly one page, so an index of pages would add little to its statistics.
    properties.write_batch_size(kBatchRows)->max_rows_per_page(kGroupRows)->disable_write_page_index();
    properties.dictionary_pagesize_limit(kMostLookedUpBytes);
    properties.set_size_statistics_level(parquet::SizeStatisticsLevel::None);
    properties.set_sorting_columns({{.column_idx = 0, .descending = false, .nulls_first = false}});
    arrow::FieldVector fields;
    while (fields.size() < columns) {
      const std::string block = receive_block()->ToString();
      const Type type = types_.emplace_back(static_cast<Type>(block.at(0)));
      const std::string name = block.substr(1);
      if (type == Type::kRising || type == Type::kTime)
        properties.disable_dictionary(name)->encoding(name, parquet::Encoding::DELTA_BINARY_PACKED);
      // Arrow would look up each row's text to find the least and the greatest, which seldom rule a group
      // out.
      if (type == Type::kText) properties.disable_statistics(name);
      fields.push_back(arrow::field(name, arrow_type(type),
                                    !fields.empty() && type != Type::kBool && type != Type::kReal));
    }
    writer_ = checked(parquet::arrow::FileWriter::Open(arrow::Schema(fields), arrow::default_memory_pool(),
                                                       output, properties.build()));
  }

  // All of it is read first, so that hvtrace can make the next group meanwhile.
  void add_rows(int64_t rows) {
    arrow::ArrayVector arrays;
    for (const Type type : types_) arrays.push_back(receive_column(type, rows));
    PARQUET_THROW_NOT_OK(writer_->NewRowGroup());
    for (const auto& array : arrays) PARQUET_THROW_NOT_OK(writer_->WriteColumnChunk(*array));
  }
  void close() { PARQUET_THROW_NOT_OK(writer_->Close()); }

  const std::shared_ptr<Pending> output = std::make_shared<Pending>();

 private:
  std::vector<Type> types_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
};

void serve() {
  std::map<uint32_t, File> files;
  for (Request request{}; receive(&request, sizeof request);) {
    File& file = request.verb == Request::Verb::kOpen
                     ? files.try_emplace(request.file, request.count).first->second
                     : files.at(request.file);
    if (request.verb == Request::Verb::kRows) file.add_rows(static_cast<int64_t>(request.count));
    if (request.verb == Request::Verb::kClose) file.close();
    file.output->answer();
    if (request.verb == Request::Verb::kClose) files.erase(request.file);
  }
}

}  // namespace
}  // namespace hvtrace::columns

int main() {
  try {
    hvtrace::columns::serve();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
