#include "import/meaning/meaning.hpp"

#include <algorithm>

namespace hvtrace::import {

std::optional<uint64_t> number_in(const Event& record, const Schema& schema, std::string_view field) {
  const auto index = schema.find(field);
  return index && !has_tail(schema.fields[*index].type) ? std::optional(record.payload[*index])
                                                        : std::nullopt;
}

std::string_view text_in(const Event& record, const Schema& schema, std::string_view field) {
  const auto index = schema.find(field);
  return index && schema.fields[*index].type == FieldType::kString ? record.text(schema, *index) : "";
}

void add_meaning(Stage& stage) {
  std::vector<std::unique_ptr<Interpreter>> interpreters;
  // Our own exports have what was derived, except that Perfetto draws trace markers by itself.
  if (!stage.is_own_export || stage.format == "perfetto")
    interpreters.push_back(interpret_trace_markers(stage));
  if (!stage.is_own_export) {
    interpreters.push_back(interpret_lttng_functions(stage));
    interpreters.push_back(interpret_zephyr(stage));
  }
  std::erase_if(interpreters, [&](const auto& interpreter) {
    return std::none_of(stage.schemas.begin(), stage.schemas.end(),
                        [&](const Schema& schema) { return interpreter->derives_from(schema); });
  });
  if (interpreters.empty()) return;

  std::vector<Interpreter*> takers;  // By schema.
  for (const Schema& schema : stage.schemas) {
    const auto taker = std::find_if(interpreters.begin(), interpreters.end(),
                                    [&](const auto& one) { return one->wants(schema); });
    takers.push_back(taker != interpreters.end() ? taker->get() : nullptr);
  }
  stage.rewrite(
      [&](const Event& record) {
        stage.keep(record);
        if (Interpreter* taker = takers[raw(record.schema)])
          taker->take(record, stage.schemas[raw(record.schema)]);
      },
      [&] {
        for (const auto& interpreter : interpreters) interpreter->finish();
      });
}

}  // namespace hvtrace::import
