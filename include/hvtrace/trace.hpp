// Tracing an application. There is nothing to set up.
//
//   HVT_SCOPE("db", "query", "rows", n);     // Begins now, and ends when the scope does.
//   HVT_INSTANT("net", "drop", "port", 80);
//   HVT_COUNTER("mem", "rss", bytes);
//
// The category and the name are string literals. Then come pairs of a literal name and a value, which are
// evaluated only if the event is enabled. A value is an integer, an enum, a floating-point number, a bool, a
// string, a pointer, hvtrace::Bytes or hvtrace::Flow.
#pragma once

#include <hvtrace/source.h>

#include <array>
#include <string_view>
#include <type_traits>

extern "C" {

// One use of a macro. Only the macros and the library touch it.
struct hvt_site {
  uint8_t state;  // 0 disabled, 1 enabled, 2 not yet known.
  const hvt_event* event;
  const hvt_event* end_event;
  const char* category;
  const char* name;
};

// Returns whether the site is enabled, and keeps its state current until `module` is unloaded.
HVT_API int hvt_site_resolve(hvt_site* site, void* module);
HVT_API const hvt_event* hvt_site_define(hvt_site* site, hvt_kind kind, const hvt_field* fields,
                                         size_t count);

// The C++ ABI's name for the program or library that this code is part of.
extern __attribute__((visibility("hidden"))) void* __dso_handle;
}

namespace hvtrace {

// Links all records that carry the same id, across threads, processes, machines and devices. 0 links nothing.
struct Flow {
  uint64_t id;
};

struct Bytes {
  const void* data;
  size_t size;
};

namespace detail {

template <class T>
void encode(const T& value, hvt_field& field, hvt_value& out) {
  const auto set = [&](hvt_type type, hvt_value encoded) {
    field.type = type;
    out = encoded;
  };
  if constexpr (std::is_same_v<T, bool>) {
    set(HVT_TYPE_BOOL, hvt_uint(value ? 1 : 0));
  } else if constexpr (std::is_enum_v<T>) {
    encode(static_cast<std::underlying_type_t<T>>(value), field, out);
  } else if constexpr (std::is_floating_point_v<T>) {
    set(HVT_TYPE_FLOAT, hvt_float(static_cast<double>(value)));
  } else if constexpr (std::is_integral_v<T>) {
    set(std::is_signed_v<T> ? HVT_TYPE_INT : HVT_TYPE_UINT, hvt_uint(static_cast<uint64_t>(value)));
  } else if constexpr (std::is_same_v<T, Flow>) {
    set(HVT_TYPE_FLOW, hvt_uint(value.id));
  } else if constexpr (std::is_same_v<T, Bytes>) {
    set(HVT_TYPE_BYTES, hvt_bytes(value.data, value.size));
  } else if constexpr (std::is_convertible_v<const T&, const char*> && !std::is_class_v<T>) {
    set(HVT_TYPE_STRING, hvt_string(value));
  } else if constexpr (std::is_pointer_v<T>) {
    set(HVT_TYPE_ADDRESS, hvt_uint(reinterpret_cast<uintptr_t>(value)));
  } else {
    static_assert(std::is_convertible_v<const T&, std::string_view>, "hvtrace cannot record this type");
    const std::string_view text = value;
    set(HVT_TYPE_STRING, hvt_bytes(text.data(), text.size()));
  }
}

inline void encode_pairs(hvt_field* /*fields*/, hvt_value* /*values*/) {}

template <class T, class... Rest>
void encode_pairs(hvt_field* fields, hvt_value* values, const char* name, const T& value,
                  const Rest&... rest) {
  fields->name = name;
  encode(value, *fields, *values);
  encode_pairs(fields + 1, values + 1, rest...);
}

inline bool enabled(hvt_site& site) {
  const uint8_t state = __atomic_load_n(&site.state, __ATOMIC_RELAXED);
  return __builtin_expect(state, 0) != 0 && (state == 1 || hvt_site_resolve(&site, &__dso_handle) != 0);
}

template <class... Pairs>
__attribute__((noinline, cold)) const hvt_event* define(hvt_site& site, hvt_kind kind,
                                                        const Pairs&... pairs) {
  std::array<hvt_field, sizeof...(Pairs) / 2> fields;
  std::array<hvt_value, sizeof...(Pairs) / 2> values;
  encode_pairs(fields.data(), values.data(), pairs...);
  return hvt_site_define(&site, kind, fields.data(), fields.size());
}

// The two unnamed arguments are the category and the name, which the site already has.
template <class... Pairs>
int write(hvt_site& site, hvt_kind kind, const char* /*category*/, const char* /*name*/,
          const Pairs&... pairs) {
  static_assert(sizeof...(Pairs) % 2 == 0, "arguments come in pairs of a name and a value");
  static_assert(sizeof...(Pairs) / 2 <= 63, "an event has at most 63 arguments");
  const hvt_event* event = __atomic_load_n(&site.event, __ATOMIC_ACQUIRE);
  if (event == nullptr) event = define(site, kind, pairs...);
  std::array<hvt_field, sizeof...(Pairs) / 2> unused;
  std::array<hvt_value, sizeof...(Pairs) / 2> values;
  encode_pairs(unused.data(), values.data(), pairs...);
  return hvt_thread_write(event, values.data());
}

class Scope {
 public:
  Scope() = default;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (__builtin_expect(end_ != nullptr, 0)) hvt_thread_end(end_, nullptr, begun_);
  }

  template <class... Arguments>
  void begin(hvt_site& site, const Arguments&... arguments) {
    begun_ = write(site, HVT_KIND_BEGIN, arguments...);
    end_ = __atomic_load_n(&site.end_event, __ATOMIC_ACQUIRE);
  }

 private:
  const hvt_event* end_ = nullptr;
  int begun_ = 0;
};

}  // namespace detail
}  // namespace hvtrace

#define HVT_DETAIL_JOIN_(a, b) a##b
#define HVT_DETAIL_JOIN(a, b) HVT_DETAIL_JOIN_(a, b)
#define HVT_DETAIL_SITE(variable, category, name, ...) \
  static hvt_site variable = {2, nullptr, nullptr, "" category, "" name}

#define HVT_DETAIL_POINT(kind, ...)                                                                  \
  do {                                                                                               \
    HVT_DETAIL_SITE(hvt_here, __VA_ARGS__, 0);                                                       \
    if (::hvtrace::detail::enabled(hvt_here)) ::hvtrace::detail::write(hvt_here, kind, __VA_ARGS__); \
  } while (false)

#define HVT_DETAIL_SCOPE(scope, ...)                                                \
  ::hvtrace::detail::Scope scope;                                                   \
  do {                                                                              \
    HVT_DETAIL_SITE(hvt_here, __VA_ARGS__, 0);                                      \
    if (::hvtrace::detail::enabled(hvt_here)) (scope).begin(hvt_here, __VA_ARGS__); \
  } while (false)

#define HVT_SCOPE(...) HVT_DETAIL_SCOPE(HVT_DETAIL_JOIN(hvt_scope_, __COUNTER__), __VA_ARGS__)
#define HVT_INSTANT(...) HVT_DETAIL_POINT(HVT_KIND_INSTANT, __VA_ARGS__)
#define HVT_COUNTER(category, name, value) HVT_DETAIL_POINT(HVT_KIND_COUNTER, category, name, "value", value)
