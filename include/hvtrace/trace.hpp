// Tracing an application. There is nothing to set up. Needs C++17.
//
//   HVT_SCOPE("db", "query", "rows", n);     // Begins now, and ends when the scope does.
//   HVT_INSTANT("net", "drop", "port", 80);
//   HVT_COUNTER("mem", "rss", bytes);
//   HVT_SPAN_BEGIN(span, "net", "request");  // Ends with span.end(), on any thread.
//   if (HVT_ENABLED("db", "plan")) ...
//
// The category and the name are string literals. Then come pairs of a literal name and a value, which are
// evaluated only if the event is enabled. A value is an integer, an enum, a floating-point number, a bool, a
// string, a pointer, hvtrace::Bytes or hvtrace::Flow.
//
// Each macro that writes has a twin, such as HVT_SCOPE_NAMED, whose name is any string. With HVT_COMPILE_OUT
// defined, all of this leaves no code and needs no library.
#pragma once

#include <hvtrace/source.h>

#include <array>
#include <string_view>
#include <type_traits>
#include <utility>

extern "C" {

// One use of a macro. Only the macros and the library touch it.
struct hvt_site {
  uint8_t state;  // 0 disabled, 1 enabled, 2 not yet known.
  uint32_t serial;
  const hvt_event* event;
  const hvt_event* end_event;
  const char* category;
  const char* name;  // Null if names are made at run time.
};

// Returns whether the site is enabled, and keeps its state current until `module` is unloaded.
HVT_API int hvt_site_resolve(hvt_site* site, void* module);
HVT_API const hvt_event* hvt_site_define(hvt_site* site, hvt_kind kind, const hvt_field* fields,
                                         size_t count);
// The library's own site for one name of a resolved site that has none. Null unless it is enabled.
HVT_API hvt_site* hvt_site_named(hvt_site* site, const char* name, size_t size);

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

// Follows a macro's last pair, so that its variable arguments are never empty.
struct End {};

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

inline void encode_pairs(hvt_field* /*fields*/, hvt_value* /*values*/, End /*end*/) {}

template <class T, class... Rest>
void encode_pairs(hvt_field* fields, hvt_value* values, const char* name, const T& value,
                  const Rest&... rest) {
  fields->name = name;
  encode(value, *fields, *values);
  encode_pairs(fields + 1, values + 1, rest...);
}

template <size_t Count>
struct Arguments {
  template <class... Pairs>
  __attribute__((always_inline)) explicit Arguments(const Pairs&... pairs) {
    static_assert(sizeof...(Pairs) % 2 == 1, "arguments come in pairs of a name and a value");
    static_assert(Count <= 63, "an event has at most 63 arguments");
    encode_pairs(fields.data(), values.data(), pairs...);
  }

  std::array<hvt_field, Count> fields;
  std::array<hvt_value, Count> values;
};

template <class... Pairs>
Arguments(const Pairs&...) -> Arguments<sizeof...(Pairs) / 2>;

inline bool enabled(hvt_site& site) {
  const uint8_t state = __atomic_load_n(&site.state, __ATOMIC_RELAXED);
  return __builtin_expect(state, 0) != 0 && (state == 1 || hvt_site_resolve(&site, &__dso_handle) != 0);
}

template <class Name>
hvt_site* named(hvt_site& site, const Name& name) {
  hvt_field field{};
  hvt_value text{};
  static_assert(std::is_convertible_v<const Name&, std::string_view>, "a name is a string");
  encode(name, field, text);
  return hvt_site_named(&site, static_cast<const char*>(text.data), text.word);
}

// Calls `use` with the site's event, which is defined the first time, and with the values.
template <class Use, class... Pairs>
__attribute__((always_inline)) inline auto with_event(hvt_site& site, hvt_kind kind, Use use,
                                                      const Pairs&... pairs) {
  const hvt_event* event = __atomic_load_n(&site.event, __ATOMIC_ACQUIRE);
  if (__builtin_expect(event == nullptr, 0)) {
    const auto fields = Arguments(pairs...).fields;
    event = hvt_site_define(&site, kind, fields.data(), fields.size());
  }
  const auto values = Arguments(pairs...).values;
  return use(event, values.data());
}

template <hvt_kind Kind, class... Pairs>
int write(hvt_site& site, const Pairs&... pairs) {
  const auto use = [](const hvt_event* event, const hvt_value* values) {
    return hvt_thread_write(event, values);
  };
  return with_event(site, Kind, use, pairs...);
}

class Scope {
 public:
  Scope() = default;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (__builtin_expect(end_ != nullptr, 0)) hvt_thread_end(end_, nullptr, begun_);
  }

  template <class... Pairs>
  __attribute__((always_inline)) void begin(hvt_site& site, const Pairs&... pairs) {
    begun_ = write<HVT_KIND_BEGIN>(site, pairs...);
    end_ = __atomic_load_n(&site.end_event, __ATOMIC_ACQUIRE);
  }

 private:
  const hvt_event* end_ = nullptr;
  int begun_ = 0;
};

template <class... Unused>
void ignore(const Unused&... /*unused*/) {}

}  // namespace detail

// A program may mix files of both kinds, so their classes must not share names.
#ifdef HVT_COMPILE_OUT
inline namespace compiled_out {
#define HVT_DETAIL_CALL(call, otherwise) (false ? (call) : (otherwise))
#else
inline namespace compiled_in {
#define HVT_DETAIL_CALL(call, otherwise) (call)
#endif

// Work that may end on another thread than it began on. It is one record, of the thread that ends it.
class Span {
 public:
  Span() = default;
  Span(Span&& other) noexcept : span_(std::exchange(other.span_, nullptr)) {}
  Span& operator=(Span&& other) noexcept {
    reset(std::exchange(other.span_, nullptr));
    return *this;
  }
  ~Span() { end(); }

  void end() { reset(nullptr); }

  // For HVT_SPAN_BEGIN. Ends the span that was open.
  template <class... Pairs>
  void begin(hvt_site& site, const Pairs&... pairs) {
    end();
    span_ = detail::with_event(site, HVT_KIND_SPAN, hvt_span_begin, pairs...);
  }

 private:
  void reset(hvt_span* next) {
    if (span_ != nullptr) HVT_DETAIL_CALL(hvt_span_end(span_), void());
    span_ = next;
  }

  hvt_span* span_ = nullptr;
};

// Holds the records of the threads that are Speculating on it, until it is known whether they are wanted. The
// first of commit() and discard() decides, also for the records that follow; with neither, they are
// discarded. One thread at a time may use it.
class Speculation {
 public:
  explicit Speculation(size_t bytes = size_t{64} << 10)
      : speculation_(HVT_DETAIL_CALL(hvt_speculation_open(bytes), nullptr)) {}
  Speculation(Speculation&& other) noexcept : speculation_(std::exchange(other.speculation_, nullptr)) {}
  Speculation& operator=(Speculation other) noexcept {
    std::swap(speculation_, other.speculation_);
    return *this;
  }
  ~Speculation() { HVT_DETAIL_CALL(hvt_speculation_close(speculation_), void()); }

  void commit() { HVT_DETAIL_CALL(hvt_speculation_commit(speculation_), void()); }
  void discard() { HVT_DETAIL_CALL(hvt_speculation_discard(speculation_), void()); }

 private:
  friend class Speculating;
  hvt_speculation* speculation_;
};

// For its scope, this thread's records go to a speculation, which must outlive it.
class Speculating {
 public:
  explicit Speculating(Speculation& speculation)
      : before_(HVT_DETAIL_CALL(hvt_speculation_enter(speculation.speculation_), nullptr)) {}
  Speculating(const Speculating&) = delete;
  Speculating& operator=(const Speculating&) = delete;
  ~Speculating() { HVT_DETAIL_CALL(hvt_speculation_enter(before_), nullptr); }

 private:
  hvt_speculation* before_;
};

}  // namespace compiled_in, compiled_out
}  // namespace hvtrace

#ifdef HVT_COMPILE_OUT

// The arguments are still compiled, and count as used.
#define HVT_DETAIL_LITERAL(action, category, name, ...) \
  HVT_DETAIL_NAMED(action, category, "" name, __VA_ARGS__)
#define HVT_DETAIL_NAMED(action, category, ...)                     \
  do {                                                              \
    if (false) ::hvtrace::detail::ignore("" category, __VA_ARGS__); \
  } while (false)
#define HVT_DETAIL_SCOPE(form, scope, ...) form(scope, __VA_ARGS__)
#define HVT_DETAIL_SPAN(form, span, ...) form(span, __VA_ARGS__, span)
#define HVT_ENABLED(category, name) (sizeof("" category "" name) == 0)

#else

#define HVT_DETAIL_SITE(category, name) static hvt_site hvt_here = {2, 0, nullptr, nullptr, "" category, name}
#define HVT_DETAIL_LITERAL(action, category, name, ...)                      \
  do {                                                                       \
    HVT_DETAIL_SITE(category, "" name);                                      \
    if (::hvtrace::detail::enabled(hvt_here)) action(hvt_here, __VA_ARGS__); \
  } while (false)
#define HVT_DETAIL_NAMED(action, category, name, ...)                                                    \
  do {                                                                                                   \
    HVT_DETAIL_SITE(category, nullptr);                                                                  \
    if (!::hvtrace::detail::enabled(hvt_here)) break;                                                    \
    if (hvt_site* hvt_named = ::hvtrace::detail::named(hvt_here, name)) action(*hvt_named, __VA_ARGS__); \
  } while (false)
#define HVT_DETAIL_SCOPE(form, scope, ...) \
  ::hvtrace::detail::Scope scope;          \
  form((scope).begin, __VA_ARGS__)
#define HVT_DETAIL_SPAN(form, span, ...) form((span).begin, __VA_ARGS__)
#define HVT_ENABLED(category, name)              \
  ([] {                                          \
    HVT_DETAIL_SITE(category, "" name);          \
    return ::hvtrace::detail::enabled(hvt_here); \
  }())

#endif

#define HVT_DETAIL_JOIN_(a, b) a##b
#define HVT_DETAIL_JOIN(a, b) HVT_DETAIL_JOIN_(a, b)
#define HVT_DETAIL_UNIQUE HVT_DETAIL_JOIN(hvt_scope_, __COUNTER__)
#define HVT_DETAIL_END (::hvtrace::detail::End{})
#define HVT_DETAIL_INSTANT ::hvtrace::detail::write<HVT_KIND_INSTANT>
#define HVT_DETAIL_COUNTER ::hvtrace::detail::write<HVT_KIND_COUNTER>

#define HVT_SCOPE(...) HVT_DETAIL_SCOPE(HVT_DETAIL_LITERAL, HVT_DETAIL_UNIQUE, __VA_ARGS__, HVT_DETAIL_END)
#define HVT_INSTANT(...) HVT_DETAIL_LITERAL(HVT_DETAIL_INSTANT, __VA_ARGS__, HVT_DETAIL_END)
#define HVT_COUNTER(category, name, value) \
  HVT_DETAIL_LITERAL(HVT_DETAIL_COUNTER, category, name, "value", value, HVT_DETAIL_END)
#define HVT_SPAN_BEGIN(span, ...) HVT_DETAIL_SPAN(HVT_DETAIL_LITERAL, span, __VA_ARGS__, HVT_DETAIL_END)

#define HVT_SCOPE_NAMED(...) \
  HVT_DETAIL_SCOPE(HVT_DETAIL_NAMED, HVT_DETAIL_UNIQUE, __VA_ARGS__, HVT_DETAIL_END)
#define HVT_INSTANT_NAMED(...) HVT_DETAIL_NAMED(HVT_DETAIL_INSTANT, __VA_ARGS__, HVT_DETAIL_END)
#define HVT_COUNTER_NAMED(category, name, value) \
  HVT_DETAIL_NAMED(HVT_DETAIL_COUNTER, category, name, "value", value, HVT_DETAIL_END)
#define HVT_SPAN_BEGIN_NAMED(span, ...) HVT_DETAIL_SPAN(HVT_DETAIL_NAMED, span, __VA_ARGS__, HVT_DETAIL_END)
