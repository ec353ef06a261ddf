#include "support/trace.hpp"

#include <fnmatch.h>

#include <stdexcept>

#include "file/trace_file.hpp"
#include "record/patterns.hpp"

namespace hvtrace::test {

Trace::Trace(const std::string& path) {
  TraceFile file(path);
  file.replay(*this);
  complete = file.complete();
}

void Trace::write(std::span<const Event> events) {
  for (const Event& event : events) {
    const Schema& schema = catalog.schema(event.schema);
    const SourceInfo& source = catalog.source_of(event.lane);
    Record& record =
        records.emplace_back(Record{event.time, event.error, 0ns, catalog.machine(source.machine).name,
                                    source.name, schema.full_name(), schema.kind, event.route, event.lane,
                                    catalog.lane(event.lane).spec.cpu, catalog.pid_of(event), event.tid});
    for (size_t i = 0; i < schema.fields.size(); ++i) {
      const Field& field = schema.fields[i];
      if (field.type == FieldType::kDuration) {
        record.duration = event.duration();
      } else if (field.type == FieldType::kFlow) {
        record.flow = event.payload[i];
      } else if (has_tail(field.type)) {
        record.texts[field.name] = event.text(schema, i);
      } else {
        record.numbers[field.name] = event.integer(i);
        if (const auto symbol = field.symbol_for(event.payload[i])) record.texts[field.name] = *symbol;
      }
    }
  }
}

std::vector<Record> Trace::find(const std::string& pattern) const {
  const Pattern wanted(pattern);
  std::vector<Record> found;
  for (const Record& record : records) {
    const size_t colon = record.name.find(':');
    if (wanted.covers_machine(record.machine) &&
        wanted.matches(record.name.substr(0, colon), record.name.substr(colon + 1))) {
      found.push_back(record);
    }
  }
  return found;
}

std::vector<Record> Trace::find(const std::string& pattern, EventKind kind) const {
  std::vector<Record> found = find(pattern);
  std::erase_if(found, [kind](const Record& record) { return record.kind != kind; });
  return found;
}

const SourceStatus& Trace::status(const std::string& source) const {
  for (const SourceInfo& info : catalog.sources()) {
    const std::string name = catalog.machine(info.machine).name + "/" + info.name;
    if (::fnmatch(source.c_str(), name.c_str(), 0) == 0) return catalog.status(info.id);
  }
  throw std::runtime_error("the trace has no source " + source);
}

std::string Trace::inconsistencies() const {
  std::string found;
  std::vector<uint64_t> counted(catalog.sources().size());
  for (size_t i = 0; i < records.size(); ++i) {
    if (!records[i].name.starts_with("hvtrace:")) ++counted[raw(catalog.lane(records[i].lane).source)];
    if (found.empty() && i > 0 && records[i].time < records[i - 1].time)
      found = records[i].name + " is out of order. ";
  }
  for (const SourceInfo& source : catalog.sources()) {
    const Ledger& ledger = catalog.status(source.id).ledger;
    if (ledger.in_flight() != 0) found += "The ledger of " + source.name + " does not balance. ";
    if (ledger.written != counted[raw(source.id)])
      found += "The ledger of " + source.name + " miscounts its records. ";
  }
  return found;
}

}  // namespace hvtrace::test
