#include "storage/rotation.hpp"

#include "base/error.hpp"

namespace hvtrace {

Rotation::Rotation(std::vector<std::string> paths, RotationLimit limit)
    : paths_(std::move(paths)), limit_(limit) {
  part_ = std::make_unique<Part>(numbered(paths_, number_));
}

void Rotation::rotate(Nanos start) {
  std::unique_ptr<Part> next;
  try {
    if (failure().empty()) next = std::make_unique<Part>(numbered(paths_, number_ + 1));
  } catch (const Error& error) {
    failure_ = error.what();
  }
  if (!next) {
    limit_ = {};
    return;
  }
  part_->excerpt.finish();
  failure_ = part_->outputs.failure();
  part_ = std::move(next);
  ++number_;
  part_start_ = start;
  part_->excerpt.begin(catalog_, start);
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
