#include "wire/local_messages.hpp"

#include "wire/codec.hpp"

namespace hvtrace::local {

size_t weight_of(const LogEntry& entry) {
  constexpr size_t kEntryWeight = 128;
  constexpr size_t kPartWeight = 72;
  if (const auto* lane = std::get_if<LaneEntry>(&entry)) return kEntryWeight + lane->spec.name.size();
  const Schema& schema = std::get<SchemaEntry>(entry).schema;
  size_t weight = kEntryWeight + schema.category.size() + schema.name.size();
  for (const Field& field : schema.fields) {
    weight += kPartWeight + field.name.size();
    for (const Symbol& symbol : field.symbols) weight += kPartWeight + symbol.name.size();
  }
  return weight;
}

size_t whole_entries(std::string_view bytes) {
  size_t whole = 0;
  try {
    for (protozero::pbf_reader in(bytes.data(), bytes.size()); in.next(); whole = bytes.size() - in.length())
      in.skip();
  } catch (const protozero::exception&) {
    // The next one is cut off.
  }
  return whole;
}

std::string encode(const ToSource& message) { return codec::encode(message); }
std::string encode(const FromSource& message) { return codec::encode(message); }
std::string encode(const LogEntry& entry) { return codec::encode(entry); }

std::vector<ToSource> decode_to_source(std::string_view bytes) { return codec::decode_all<ToSource>(bytes); }
std::vector<FromSource> decode_from_source(std::string_view bytes) {
  return codec::decode_all<FromSource>(bytes);
}
std::vector<LogEntry> decode_log(std::string_view bytes) { return codec::decode_all<LogEntry>(bytes); }

}  // namespace hvtrace::local
