#include "storage/rotation.hpp"

#include <algorithm>
#include <ctime>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

Nanos file_clock_now() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return now.tv_sec * 1s + Nanos{now.tv_nsec};
}

}  // namespace

Rotation::Rotation(std::vector<std::string> paths, RotationLimit limit, std::shared_ptr<KeptFiles> kept)
    : paths_(std::move(paths)), limit_(limit), kept_(std::move(kept)), began_(file_clock_now()) {
  part_ = std::make_unique<Part>(numbered(paths_, number_), OldOutput::kOverwrite);
  refuse_other_writers();
}

// A rotation opens its next part before it closes one, so it always holds some. It may do that while we look,
// so we look in the same order, and until no new part has appeared.
void Rotation::refuse_other_writers() const {
  for (const std::string& path : paths_) {
    for (uint32_t seen = number_, before = 0; std::exchange(before, seen) != seen;) {
      for (const uint32_t number : numbers_in_use(path)) {
        if (number <= seen) continue;
        seen = number;
        const std::string part = numbered({path}, number).front();
        if (!is_being_written(part)) continue;
        throw OutputTaken("'" + part +
                          "' is being written already, and --rotate would overwrite its series; " +
                          "give this output another name, or stop the other writer");
      }
    }
  }
}

std::unique_ptr<Rotation::Part> Rotation::open_next_part() {
  for (uint32_t number = number_ + 1;; ++number) {
    const std::vector<std::string> paths = numbered(paths_, number);
    const std::optional<Nanos> written = last_written(paths);
    try {
      auto part = std::make_unique<Part>(
          paths, written && *written < began_ ? OldOutput::kOverwrite : OldOutput::kRefuse);
      number_ = number;
      return part;
    } catch (const OutputTaken&) {
      inform("'" + paths.front() + "' is another writer's, so the series goes on without that number");
    }
  }
}

std::string Rotation::losses() const {
  const std::string further =
      parts_with_losses_ > 1 ? "Likewise " + format_count(parts_with_losses_ - 1) + " later parts" : "";
  return joined_problems(joined_problems(first_losses_, further), part_->outputs.losses());
}

// A file that was replaced while it was being written is somebody else's.
void Rotation::keep_part(uint32_t number) {
  if (kept_ && part_->outputs.losses().empty()) kept_->add(numbered(paths_, number));
}

void Rotation::make_room() {
  if (kept_) kept_->trim(std::max<uint64_t>(part_->outputs.size(), 1));
}

void Rotation::flush() {
  part_->excerpt.flush();
  make_room();
}

void Rotation::finish() {
  part_->excerpt.finish();
  keep_part(number_);
  if (kept_) kept_->trim();
}

void Rotation::rotate(Nanos start) {
  const uint32_t finished = number_;
  std::unique_ptr<Part> next;
  try {
    if (failure().empty()) next = open_next_part();
  } catch (const Error& error) {
    failure_ = error.what();
  }
  if (!next) {
    limit_ = {};
    return;
  }
  part_->excerpt.finish();
  keep_part(finished);
  failure_ = part_->outputs.failure();
  if (const std::string& lost = part_->outputs.losses(); !lost.empty()) {
    warn(lost);
    if (parts_with_losses_++ == 0) first_losses_ = lost;
  }
  part_ = std::move(next);
  part_start_ = start;
  part_->excerpt.begin(catalog_, start);
  open_.forget_ended_programs();
  part_->excerpt.add(open_.events());
  part_->excerpt.flush();
}

void Rotation::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  for (const Definition& definition : batch->definitions) {
    if (const auto* trace = std::get_if<TraceInfo>(&definition)) part_start_ = trace->start;
  }
  part_->excerpt.define(*batch);
  part_->excerpt.add_side(batch->side);
  for (std::span<const Event> events = batch->events; !events.empty();) {
    const Nanos age = events.front().time - part_start_;
    if (age >= limit_.time) {
      rotate(part_start_ + age / limit_.time * limit_.time);
    } else if (part_->has_events && part_->outputs.has_reached(limit_.bytes)) {
      rotate(events.front().time);
    }
    const auto in_part = [&](const Event& event) { return event.time - part_start_ < limit_.time; };
    const std::span part(events.begin(), std::partition_point(events.begin(), events.end(), in_part));
    part_->excerpt.add(batch, part);
    part_->has_events = true;
    open_.update(part);
    events = events.subspan(part.size());
  }
  make_room();
}

bool FillLimit::has_room() {
  full_ = full_ || (started_ && outputs_.has_reached(bytes_));
  return !full_;
}

void FillLimit::flush() {
  excerpt_.flush();
  started_ = true;
  has_room();
}

}  // namespace hvtrace
