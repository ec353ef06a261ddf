// Structs as Protocol Buffers. A struct lists its members in `members`; the nth is field n, so a member may
// be appended but never moved or removed. A variant is a message whose one field number picks the type.
// Include this from source files only.
#pragma once

#include <cstring>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/units.hpp"

namespace hvtrace::codec {

using Tag = protozero::pbf_tag_type;

template <class T>
inline constexpr bool kIsVector = false;
template <class T>
inline constexpr bool kIsVector<std::vector<T>> = true;

// These travel as plain bytes.
template <class T>
inline constexpr bool kIsWords = false;
template <class Allocator>
inline constexpr bool kIsWords<std::vector<uint64_t, Allocator>> = true;

template <class T>
void write_field(protozero::pbf_writer& out, Tag tag, const T& value) {
  if constexpr (std::is_same_v<T, Nanos>) {
    out.add_int64(tag, value.count());
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    out.add_uint64(tag, static_cast<uint64_t>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    out.add_string(tag, value);
  } else if constexpr (kIsWords<T>) {
    out.add_bytes(tag, reinterpret_cast<const char*>(value.data()), value.size() * sizeof(uint64_t));
  } else if constexpr (kIsVector<T>) {
    for (const auto& element : value) write_field(out, tag, element);
  } else if constexpr (std::is_empty_v<T>) {
    out.add_message(tag, "", 0);
  } else {
    protozero::pbf_writer nested(out, tag);
    Tag next = 0;
    T::members(value, [&](const auto&... member) { (write_field(nested, ++next, member), ...); });
  }
}

inline void expect(bool holds) {
  if (!holds) throw ProtocolError("malformed message");
}

// Two bytes can stand for an element of hundreds, so elements are taken out of `room`.
template <class Element>
Element& add_element(std::vector<Element>& elements, size_t& room) {
  if (room < sizeof(Element)) throw ProtocolError("message with too many parts");
  room -= sizeof(Element);
  return elements.emplace_back();
}

template <class T>
void read_field(protozero::pbf_reader& in, T& value, size_t& room) {
  constexpr bool kNumber = std::is_same_v<T, Nanos> || std::is_integral_v<T> || std::is_enum_v<T>;
  // A repeated field has the type of its elements.
  constexpr bool kRepeated = kIsVector<T> && !kIsWords<T>;
  expect(kRepeated || in.wire_type() == (kNumber ? protozero::pbf_wire_type::varint
                                                 : protozero::pbf_wire_type::length_delimited));
  if constexpr (std::is_same_v<T, Nanos>) {
    value = Nanos{in.get_int64()};
    expect(value >= -kNever && value <= kNever);
  } else if constexpr (kNumber) {
    value = static_cast<T>(in.get_uint64());
    if constexpr (requires { T::kLast; }) expect(value <= T::kLast);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = in.get_string();
  } else if constexpr (kIsWords<T>) {
    const protozero::data_view bytes = in.get_view();
    expect(bytes.size() % sizeof(uint64_t) == 0);
    value.resize(bytes.size() / sizeof(uint64_t));
    if (!value.empty()) std::memcpy(value.data(), bytes.data(), bytes.size());
  } else if constexpr (kRepeated) {
    read_field(in, add_element(value, room), room);
  } else if constexpr (std::is_empty_v<T>) {
    in.skip();
  } else {
    for (protozero::pbf_reader nested = in.get_message(); nested.next();) {
      Tag next = 0;
      const Tag tag = nested.tag();
      T::members(value, [&](auto&... member) {
        if (!((++next == tag && (read_field(nested, member, room), true)) || ...)) nested.skip();
      });
    }
  }
}

template <class... Types>
void append(std::string& out, const std::variant<Types...>& message) {
  protozero::pbf_writer writer(out);
  const auto tag = static_cast<Tag>(message.index() + 1);
  const size_t before = out.size();
  std::visit([&](const auto& body) { write_field(writer, tag, body); }, message);
  // protozero leaves out a message that has only empty lists.
  if (out.size() == before) writer.add_message(tag, "", 0);
}

template <class Variant>
std::string encode(const Variant& message) {
  std::string bytes;
  append(bytes, message);
  return bytes;
}

// Gives `take` each message in `bytes` whose type is known. Throws ProtocolError on malformed input, or if
// their repeated fields take more than `room` bytes.
template <class Variant, class Take>
void decode_each(std::string_view bytes, size_t& room, const Take& take) {
  try {
    for (protozero::pbf_reader in(bytes.data(), bytes.size()); in.next();) {
      const size_t index = in.tag() - 1;
      Variant message;
      const bool known = [&]<size_t... I>(std::index_sequence<I...>) {
        return ((I == index && (read_field(in, message.template emplace<I>(), room), true)) || ...);
      }
      (std::make_index_sequence<std::variant_size_v<Variant>>{});
      known ? take(std::move(message)) : in.skip();
    }
  } catch (const protozero::exception&) {
    expect(false);
  }
}

// The same, but the messages themselves come out of `room` too.
template <class Variant>
std::vector<Variant> decode_all(std::string_view bytes, size_t room = SIZE_MAX) {
  std::vector<Variant> messages;
  decode_each<Variant>(bytes, room, [&](Variant&& one) { add_element(messages, room) = std::move(one); });
  return messages;
}

}  // namespace hvtrace::codec
