// Reads libbabeltrace2's fields. Each function takes null for a field that is absent.
#pragma once

#include <babeltrace2/babeltrace.h>

#include "import/draft.hpp"

namespace hvtrace::import::ctf {

const bt_field* member(const bt_field* structure, const char* name);
std::optional<int64_t> integer_of(const bt_field* field);
std::string_view text_of(const bt_field* field);

template <class Visit>
void for_each_member(const bt_field* structure, Visit visit) {
  if (structure == nullptr) return;
  const bt_field_class* type = bt_field_borrow_class_const(structure);
  for (uint64_t i = 0; i < bt_field_class_structure_get_member_count(type); ++i) {
    visit(bt_field_class_structure_member_get_name(
              bt_field_class_structure_borrow_member_by_index_const(type, i)),
          bt_field_structure_borrow_member_field_by_index_const(structure, i));
  }
}

// A structure or a short array becomes a field for each of its parts.
void add_field(Draft& draft, const std::string& name, const bt_field* field);

}  // namespace hvtrace::import::ctf
