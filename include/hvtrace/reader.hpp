// Reads a .hvt trace, record by record, in order of time and in bounded memory. Link hvtrace::reader.
//
//   hvtrace::Reader trace("demo.hvt");
//   for (const hvtrace::Record& record : trace) std::cout << record.ts.count() << ' ' << record.name << '\n';
#pragma once

#include <chrono>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#pragma GCC visibility push(default)

namespace hvtrace {

// Its text belongs to the Reader, lasts until the next record, and is whatever bytes the source gave.
struct Record {
  enum class Kind : uint8_t { kInstant, kBegin, kEnd, kSpan, kCounter };
  struct Argument {
    std::string_view name;
    std::variant<int64_t, uint64_t, double, bool, std::string_view> value;
    std::string symbol;  // The value's name, such as "HLT", if it has one.
  };

  std::chrono::nanoseconds ts{};
  std::chrono::nanoseconds err{};               // The true time is within this of `ts`.
  std::optional<std::chrono::nanoseconds> dur;  // Of a span, or on an end whose begin was read.
  Kind kind = Kind::kInstant;
  std::string_view machine;
  std::string_view source;
  std::string_view name;  // category:name
  std::string_view lane;  // A device's queue.
  std::string_view comm;  // The thread's name.
  std::optional<uint32_t> cpu;
  std::optional<int32_t> pid;
  std::optional<int32_t> tid;
  uint64_t flow = 0;  // Links records with the same value. 0 links nothing.
  std::vector<Argument> args;

  // Null if there is none of that name.
  const Argument* find(std::string_view argument) const;
};

// One pass, on one thread.
class Reader {
 public:
  struct Options {
    // From the start of the trace. The file's index finds them.
    std::optional<std::chrono::nanoseconds> from{};
    std::optional<std::chrono::nanoseconds> to{};
  };

  class Iterator {
   public:
    using value_type = Record;
    using difference_type = std::ptrdiff_t;

    const Record& operator*() const { return *record_; }
    const Record* operator->() const { return record_; }
    Iterator& operator++() {
      record_ = reader_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(const Iterator& other) const { return record_ == other.record_; }
    bool operator!=(const Iterator& other) const { return record_ != other.record_; }

   private:
    friend class Reader;
    Reader* reader_ = nullptr;
    const Record* record_ = nullptr;
  };

  // Throws std::runtime_error if the file is missing, is not a trace, or has a newer format.
  explicit Reader(const std::string& path);
  Reader(const std::string& path, const Options& options);
  Reader(Reader&&) noexcept;
  Reader& operator=(Reader&&) noexcept;
  ~Reader();

  // Null after the last.
  const Record* next();
  Iterator begin() {
    Iterator first;
    first.reader_ = this;
    return ++first;
  }
  Iterator end() { return {}; }

  std::chrono::nanoseconds start() const;
  // False if the file was cut short, or a block read so far was damaged. All whole blocks are still read.
  bool complete() const;

 private:
  class __attribute__((visibility("hidden"))) State;
  std::unique_ptr<State> state_;
};

}  // namespace hvtrace

#pragma GCC visibility pop
