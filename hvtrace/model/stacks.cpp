#include "model/stacks.hpp"

namespace hvtrace {

std::vector<std::string_view> frames_of(const Catalog& catalog, const Event& event) {
  const Schema& schema = catalog.schema(event.schema);
  const auto field = schema.find("stack");
  std::vector<std::string_view> frames;
  if (!field || schema.fields[*field].type != FieldType::kString) return frames;
  for (std::string_view rest = event.text(schema, *field); !rest.empty();) {
    frames.push_back(rest.substr(0, rest.find(kFrameSeparator)));
    rest.remove_prefix(std::min(rest.size(), frames.back().size() + kFrameSeparator.size()));
  }
  return frames;
}

}  // namespace hvtrace
