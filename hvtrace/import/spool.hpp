// Sorts any number of records by time, in fixed memory.
#pragma once

#include <memory>
#include <vector>

#include "file/spill_file.hpp"
#include "import/sorted_records.hpp"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace hvtrace::import {

// Its time and duration are still on the input's clock, and its ids are those of the input's Stage.
struct Staged {
  Stamp stamp{};
  LaneId lane{};
  SchemaId schema{};
  Tid tid = kNoTid;
  Nanos error{};
  Route route = Route::kOrdered;
};

// An external merge sort. A full buffer is sorted and appended, compressed, to a temporary file; it continues
// the last run if it can, so an input in order makes one run. Reading holds one frame of each run.
// Equal times keep their order. The file is in $TMPDIR or /var/tmp, and has no name.
class Spool final : public SortedRecords {
 public:
  explicit Spool(size_t buffer_bytes = size_t{32} << 20);

  // Throws Error if the temporary file cannot be written.
  void add(const Staged& record, std::span<const Word> payload);
  // Ends the adding, and frees the buffer.
  void seal();

  // These need seal().
  void rewind() override;
  std::span<const Event> next() override;

 private:
  struct Entry {
    Staged record;
    std::span<const Word> payload;
  };
  struct Key {
    Stamp stamp;
    size_t start;  // In words_.
  };
  struct Run {
    uint64_t begin = 0;  // In the file.
    uint64_t end = 0;
    Stamp last{};
  };
  struct Reader {
    uint64_t offset = 0;
    uint64_t end = 0;
    std::vector<Word> frame{};
    size_t next = 0;
    Entry entry{};
  };

  void spill();
  void write_frame(std::vector<Word>& frame);
  bool advance(Reader& reader);
  const Entry* next_entry();

  size_t buffer_words_;
  std::vector<Word> words_;
  std::vector<Key> keys_;
  SpillFile file_{"cannot be sorted"};
  std::vector<Run> runs_;
  std::shared_ptr<ZSTD_CCtx_s> packer_;
  std::shared_ptr<ZSTD_DCtx_s> unpacker_;
  std::string stored_;

  std::vector<Reader> readers_;
  std::vector<std::pair<Stamp, size_t>> waiting_;  // A heap of readers, the earliest first.
  std::optional<size_t> current_;                  // The reader whose entry was given out.
  EventBuffer piece_;
};

}  // namespace hvtrace::import
