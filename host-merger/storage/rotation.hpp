// Writes a stream as a series of traces that each open alone.
#pragma once

#include <memory>

#include "file/open_state.hpp"
#include "storage/excerpt.hpp"
#include "storage/guarded_outputs.hpp"
#include "storage/kept_files.hpp"

namespace hvtrace {

struct RotationLimit {
  uint64_t bytes = UINT64_MAX;  // Of the first output. It may be passed by one block.
  Nanos time = kNever;
};

// Each part repeats the names that it needs, and the slices that are open when it starts. The parts overwrite
// those of an earlier recording, but pass over a number that another writer has taken since, as a snapshot
// does.
class Rotation final : public Sink {
 public:
  // Throws as Outputs does, also if any file of the series is being written. `kept` may be null.
  Rotation(std::vector<std::string> paths, RotationLimit limit, std::shared_ptr<KeptFiles> kept);

  uint32_t parts() const { return number_; }
  uint64_t removed() const { return kept_ ? kept_->removed() : 0; }
  // Once there is one, it stays with the part that it has.
  const std::string& failure() const { return failure_.empty() ? part_->outputs.failure() : failure_; }
  // As in GuardedOutputs, of all parts. The loss of one part is no reason to give up the next.
  std::string losses() const;
  GuardedOutputs& present_part() { return part_->outputs; }

  void write(const SharedBatch& batch) override;
  void flush() override;
  void finish() override;

 private:
  struct Part {
    Part(const std::vector<std::string>& paths, OldOutput old) : outputs(paths, old) {}

    GuardedOutputs outputs;
    Excerpt excerpt{&Ledger::evicted, outputs};
    bool has_events = false;
  };

  void refuse_other_writers() const;
  std::unique_ptr<Part> open_next_part();
  void rotate(Nanos start);
  void keep_part(uint32_t number);
  void make_room();

  std::vector<std::string> paths_;
  RotationLimit limit_;
  std::shared_ptr<KeptFiles> kept_;
  Catalog catalog_;
  OpenState open_{catalog_};
  uint32_t number_ = 1;
  Nanos began_;  // By the clock that dates files.
  Nanos part_start_{};
  std::unique_ptr<Part> part_;
  std::string failure_;
  std::string first_losses_;
  uint64_t parts_with_losses_ = 0;  // Before the present one.
};

// Passes a stream on until the first output has reached a size. The rest is booked as filtered.
class FillLimit final : public Sink {
 public:
  FillLimit(GuardedOutputs& outputs, uint64_t bytes)
      : outputs_(outputs), bytes_(bytes), excerpt_(&Ledger::filtered, outputs) {}

  bool full() const { return full_; }

  void write(const SharedBatch& batch) override {
    if (batch->has_records() && has_room()) return excerpt_.write(batch);
    excerpt_.define(*batch);
  }
  void flush() override;
  void finish() override { excerpt_.finish(); }

 private:
  bool has_room();

  GuardedOutputs& outputs_;
  uint64_t bytes_;
  Excerpt excerpt_;
  bool started_ = false;  // Until then the file is an older one.
  bool full_ = false;
};

}  // namespace hvtrace
