#include "export/json_text.hpp"

#include <cmath>

#include "base/text.hpp"

namespace hvtrace {

void append_decimal(std::string& out, Nanos time, Nanos unit) {
  if (time < 0ns) out += '-';
  append_number(out, std::chrono::abs(time) / unit);
  const size_t point = out.size();
  append_number(out, (unit + std::chrono::abs(time) % unit).count());
  out[point] = '.';
}

void append_quoted(std::string& out, std::string_view bytes) {
  out += '"';
  append_escaped(out, bytes);
  out += '"';
}

std::string json_string(std::string_view bytes) {
  std::string out;
  append_quoted(out, bytes);
  return out;
}

void append_value(std::string& out, const Event& event, const Schema& schema, size_t index, bool json) {
  const Field& field = schema.fields[index];
  const Word slot = event.payload[index];
  if (field.type == FieldType::kString) return append_quoted(out, event.text(schema, index));
  if (field.type == FieldType::kBytes) {
    append_quoted(out, to_hex(event.text(schema, index)));
  } else if (const auto symbol = field.symbols.empty() ? std::nullopt : field.symbol_for(slot)) {
    (json ? append_quoted : append_escaped)(out, *symbol);
  } else if (field.type == FieldType::kFloat) {
    // JSON has no number for these.
    const bool as_string = json && !std::isfinite(event.real(index));
    out.append(as_string ? 1 : 0, '"');
    append_number(out, event.real(index));
    out.append(as_string ? 1 : 0, '"');
  } else if (field.type == FieldType::kBool) {
    out += slot != 0 ? "true" : "false";
  } else if (field.type == FieldType::kAddress) {
    out += json ? "\"0x" : "0x";
    append_number(out, slot, 16);
    out.append(json ? 1 : 0, '"');
  } else if (field.type == FieldType::kTime && !json) {
    append_decimal(out, as_nanos(Ticks{slot}), 1s);
  } else if (field.type == FieldType::kUint || field.type == FieldType::kFlow) {
    append_number(out, slot);
  } else {
    append_number(out, event.integer(index));
  }
}

}  // namespace hvtrace
