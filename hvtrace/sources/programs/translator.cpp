#include "sources/programs/translator.hpp"

#include "ring/arena.hpp"

namespace hvtrace {

void Translator::begin_turn() { sampled_ = cycles_ != nullptr && cycles_->keep_up(); }

void Translator::define(LocalSchemaId id, const Schema& schema) {
  for (size_t i = 0; offset_ != 0ns && i < schema.fields.size(); ++i) {
    if (schema.fields[i].type == FieldType::kTime) time_masks_[id] |= uint64_t{1} << i;
  }
}

bool Translator::identify(Lane& lane, Tid claimed) {
  lane.claimed = claimed;
  lane.tid = namespaces_.own_thread(claimed);
  return lane.tid != kNoTid;
}

CycleMap::Piece Translator::piece_at(Ticks reading) {
  if (reading >= cycles_->map().frontier() && !std::exchange(sampled_, true)) cycles_->sample();
  return cycles_->map().piece_at(reading);
}

void Translator::shift_times(Word* record, bool in_cycles) const {
  const RecordHeader header = RecordHeader::unpack(record[1]);
  const auto shift = [this](Word& time) { time = raw(without_offset(Ticks{time}, offset_)); };
  if (!in_cycles) shift(record[0]);
  const auto fields = time_masks_.find(header.schema);
  for (uint64_t mask = fields == time_masks_.end() ? 0 : fields->second; mask != 0; mask &= mask - 1) {
    const size_t slot = kHeaderWords + static_cast<size_t>(std::countr_zero(mask));
    if (slot < header.words && record[slot] != 0) shift(record[slot]);
  }
}

Nanos Translator::translate(Lane& lane, Chunk& chunk) {
  const Word cycles_mark = cycles_ != nullptr ? kCyclesMark : 0;
  const bool shifted = offset_ != 0ns;
  CycleMap::Piece piece;
  Nanos error{};
  Nanos last_time = lane.last_time;
  Tid claimed = kNoTid;
  Tid ours = kNoTid;
  Word* const end = chunk.words.data() + chunk.words.size();
  for (Word* record = chunk.words.data(); record != end;) {
    const Word given = record[1];
    RecordHeader header = RecordHeader::unpack(given);
    if (header.tid != claimed) {
      claimed = header.tid;
      ours = claimed == lane.claimed && lane.tid != kNoTid ? lane.tid : namespaces_.thread_of_record(claimed);
    }
    header.tid = ours;
    const Word translated = header.pack();
    do {
      record[1] = translated;
      const bool in_cycles = (record[0] & cycles_mark) != 0;
      if (shifted) [[unlikely]]
        shift_times(record, in_cycles);
      if (in_cycles) {
        const Ticks reading{record[0] & ~kCyclesMark};
        if (!piece.holds(reading)) [[unlikely]] {
          piece = piece_at(reading);
          error = std::max(error, piece.error);
        }
        // Old pieces are joined, which moves their times a little, within their bounds.
        const Nanos time = piece.at(reading);
        const bool moved_back = time < last_time && !header.deferred && time >= last_time - piece.error;
        record[0] = raw(as_ticks(moved_back ? last_time : time));
      }
      if (!header.deferred) last_time = as_nanos(std::min(Ticks{record[0]}, as_ticks(kNever)));
      record += header.words;
    } while (record != end && record[1] == given);
  }
  lane.last_time = last_time;
  return error;
}

}  // namespace hvtrace
