#include "sources/facts/fact_writer.hpp"

namespace hvtrace {
namespace {

const Schema& schema_of(Fact fact) {
  static const std::vector<Schema> kSchemas = fact_schemas();
  return kSchemas[raw(fact)];
}

}  // namespace

bool FactWriter::wants(Fact fact) const {
  return filter_.passes(schema_of(fact).category, schema_of(fact).name, true);
}

void FactWriter::write(Fact fact, Nanos time, std::initializer_list<Value> values) {
  if (!wants(fact)) return;
  used_.set(raw(fact));
  last_time_ = std::max(last_time_, time);
  chunk_.append(as_ticks(last_time_),
                {.schema = LocalSchemaId{raw(fact)}, .deferred = last_time_ < watermark_}, values);
}

void FactWriter::send() {
  if (chunk_.count == 0) return;
  if (!id_) {
    id_ = context_.next_id();
    // A device with no process is the kernel's own. Release 1.0 would refuse a new role, and would take a
    // second kernel for a replacement of the first.
    context_.report(wire::SourceAdded{*id_, name_, SourceRole::kDevice});
    context_.report(wire::LaneAdded{*id_, LocalLaneId{0}, {}});
  }
  for (size_t index = 0; index < used_.size(); ++index) {
    const auto fact = static_cast<uint8_t>(index);
    if (used_[fact] && !defined_[fact])
      context_.report(wire::SchemaAdded{*id_, LocalSchemaId{fact}, schema_of(Fact{fact})});
  }
  defined_ = used_;
  context_.report(wire::Records{*id_, LocalLaneId{0}, std::exchange(chunk_, {})});
}

void FactWriter::flush(Nanos watermark, Nanos promised) {
  send();
  watermark_ = id_ ? watermark : promised;
  if (id_) context_.report(wire::SourceWatermark{*id_, as_ticks(watermark)});
}

void FactWriter::end() {
  send();
  if (id_) context_.report(wire::SourceEnded{*id_, Ending::kStopped});
  id_.reset();
  used_ = defined_ = {};
}

}  // namespace hvtrace
