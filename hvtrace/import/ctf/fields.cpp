#include "import/ctf/fields.hpp"

#include <algorithm>

#include "import/places.hpp"

namespace hvtrace::import::ctf {
namespace {

// A longer array becomes one field of text.
constexpr uint64_t kMaxSpreadElements = 8;

bool is(const bt_field* field, bt_field_class_type type) {
  return field != nullptr && bt_field_class_type_is(bt_field_get_class_type(field), type) != 0;
}

// The first label of an enumeration's value, if it has one.
const char* label_of(const bt_field* field) {
  bt_field_class_enumeration_mapping_label_array labels = nullptr;
  uint64_t count = 0;
  if (is(field, BT_FIELD_CLASS_TYPE_UNSIGNED_ENUMERATION))
    bt_field_enumeration_unsigned_get_mapping_labels(field, &labels, &count);
  if (is(field, BT_FIELD_CLASS_TYPE_SIGNED_ENUMERATION))
    bt_field_enumeration_signed_get_mapping_labels(field, &labels, &count);
  return count > 0 ? labels[0] : nullptr;
}

void add_array(Draft& draft, const std::string& name, const bt_field* array) {
  const uint64_t length = bt_field_array_get_length(array);
  const auto element = [&](uint64_t index) {
    return bt_field_array_borrow_element_field_by_index_const(array, index);
  };
  // A length that varies would make a schema for each.
  const bool small = is(array, BT_FIELD_CLASS_TYPE_STATIC_ARRAY) && length <= kMaxSpreadElements;
  if (small || (length > 0 && !integer_of(element(0)))) {
    for (uint64_t i = 0; i < std::min<uint64_t>(length, kMaxFields + 1); ++i)
      add_field(draft, name + std::to_string(i), element(i));
    return;
  }
  std::string text = "[";
  for (uint64_t i = 0; i < length && text.size() <= kMaxStringBytes; ++i) {
    text.append(i == 0 ? "" : ",").append(std::to_string(integer_of(element(i)).value_or(0)));
  }
  draft.add_text(name, text + "]");
}

}  // namespace

const bt_field* member(const bt_field* structure, const char* name) {
  return structure != nullptr ? bt_field_structure_borrow_member_field_by_name_const(structure, name)
                              : nullptr;
}

std::optional<int64_t> integer_of(const bt_field* field) {
  if (is(field, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER)) return bt_field_integer_signed_get_value(field);
  if (is(field, BT_FIELD_CLASS_TYPE_UNSIGNED_INTEGER))
    return static_cast<int64_t>(bt_field_integer_unsigned_get_value(field));
  return std::nullopt;
}

std::string_view text_of(const bt_field* field) {
  if (!is(field, BT_FIELD_CLASS_TYPE_STRING)) return {};
  return {bt_field_string_get_value(field), bt_field_string_get_length(field)};
}

void add_field(Draft& draft, const std::string& name, const bt_field* field) {
  // The kernel's task states stay numbers, which the report reads.
  if (const char* label = name == "prev_state" ? nullptr : label_of(field)) {
    draft.add_text(name, label);
  } else if (const auto number = integer_of(field)) {
    const bool hexadecimal =
        bt_field_class_integer_get_preferred_display_base(bt_field_borrow_class_const(field)) ==
        BT_FIELD_CLASS_INTEGER_PREFERRED_DISPLAY_BASE_HEXADECIMAL;
    const bool is_signed = is(field, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER);
    draft.add(name,
              is_signed     ? FieldType::kInt
              : hexadecimal ? FieldType::kAddress
                            : FieldType::kUint,
              *number);
  } else if (is(field, BT_FIELD_CLASS_TYPE_STRING)) {
    add_text_or_symbol(draft, name, text_of(field));
  } else if (is(field, BT_FIELD_CLASS_TYPE_SINGLE_PRECISION_REAL)) {
    draft.add(name, FieldType::kFloat, double{bt_field_real_single_precision_get_value(field)});
  } else if (is(field, BT_FIELD_CLASS_TYPE_DOUBLE_PRECISION_REAL)) {
    draft.add(name, FieldType::kFloat, bt_field_real_double_precision_get_value(field));
  } else if (is(field, BT_FIELD_CLASS_TYPE_STRUCTURE)) {
    for_each_member(field, [&](const char* inner, const bt_field* value) {
      add_field(draft, name + "." + inner, value);
    });
  } else if (is(field, BT_FIELD_CLASS_TYPE_ARRAY)) {
    add_array(draft, name, field);
  } else if (is(field, BT_FIELD_CLASS_TYPE_VARIANT)) {
    add_field(draft, name, bt_field_variant_borrow_selected_option_field_const(field));
  } else if (is(field, BT_FIELD_CLASS_TYPE_OPTION)) {
    add_field(draft, name, bt_field_option_borrow_field_const(field));
  } else if (is(field, BT_FIELD_CLASS_TYPE_BOOL)) {
    draft.add(name, FieldType::kBool, bt_field_bool_get_value(field) != 0);
  } else if (is(field, BT_FIELD_CLASS_TYPE_BIT_ARRAY)) {
    draft.add(name, FieldType::kUint, bt_field_bit_array_get_value_as_integer(field));
#ifdef HVTRACE_READS_CTF_2
  } else if (is(field, BT_FIELD_CLASS_TYPE_BLOB)) {
    const auto* bytes = reinterpret_cast<const char*>(bt_field_blob_get_data_const(field));
    draft.add(name, FieldType::kBytes, std::string_view(bytes, bt_field_blob_get_length(field)));
#endif
  }
}

}  // namespace hvtrace::import::ctf
