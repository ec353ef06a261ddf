/* The C interface for sources: anything that has events and a clock. It compiles as C99 and as C++.
 *
 * Each source has a service thread of its own, which talks to the collector and runs the callbacks, one at a
 * time and with no lock held. Writing never blocks: with no room, the record is dropped and counted.
 *
 * Structs start with their size, so that later releases can add members. Zero them, then set `size`. */
#ifndef HVTRACE_SOURCE_H
#define HVTRACE_SOURCE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 6
#define HVT_API __attribute__((visibility("default"), noplt))
#else
#define HVT_API __attribute__((visibility("default")))
#endif

typedef struct hvt_source hvt_source;
typedef struct hvt_lane hvt_lane;
typedef struct hvt_event hvt_event;

/* ---- Sources ---- */

typedef enum hvt_clock_kind {
  HVT_CLOCK_MACHINE_CONTINUOUS = 0, /* CLOCK_BOOTTIME, as hvt_now() reads it. */
  HVT_CLOCK_MACHINE_ABSOLUTE = 1,   /* CLOCK_MONOTONIC. */
  HVT_CLOCK_OWN_CONTINUOUS = 2,     /* The source's own counter, which runs on while the machine sleeps, */
  HVT_CLOCK_OWN_ABSOLUTE = 3        /* or which stops then. */
} hvt_clock_kind;

typedef struct hvt_source_desc {
  size_t size;
  const char* name;

  /* The four numbers describe an own clock; 0 gives the default in brackets. */
  hvt_clock_kind clock;
  uint32_t clock_bits;    /* Where the counter wraps: 8 to 64 [64]. */
  uint64_t rate_ticks;    /* It counts rate_ticks [1000000000] ... */
  uint32_t rate_seconds;  /* ... in every rate_seconds [1]. */
  uint32_t max_drift_ppm; /* The most that it may run fast or slow [750]. Error bounds rest on this. */

  /* Any callback may be null. All run on the service thread, and may call every function here. */
  void* context;
  /* A recording has begun. Records are accepted from just before this call. */
  void (*enable)(hvt_source* source, void* context);
  /* Right after enable: write events that describe the present state. */
  void (*describe)(hvt_source* source, void* context);
  /* hvt_event_enabled() may now answer differently. */
  void (*filter_changed)(hvt_source* source, void* context);
  /* Write all that happened before this call began. If some must wait, say so with hvt_source_watermark().
   * Without this callback, a record must be written within 100 ms of its time. */
  void (*flush)(hvt_source* source, void* context);
  /* Store the own clock's value now and return 1, or return 0 if it cannot be read. Called a few times
   * before enable and after each flush. Without it, give samples to hvt_source_clock_sample(). */
  int (*read_clock)(hvt_source* source, void* context, uint64_t* ticks);
  /* The recording ends; a last flush came just before. Records are accepted until this returns. */
  void (*disable)(hvt_source* source, void* context);
} hvt_source_desc;

/* Any thread. Waits up to a second for a collector that is there, so callbacks can run before it returns.
 * With no collector the source waits, disabled, for one to appear. Null if `desc` is invalid. */
HVT_API hvt_source* hvt_source_register(const hvt_source_desc* desc);

/* Any thread, once no other thread uses the source, its lanes or its events, which it frees. Runs a last
 * flush and disable if a recording is on. No callback runs after it returns; called from a callback, it skips
 * those two. */
HVT_API void hvt_source_unregister(hvt_source* source);

/* Any thread. Like hvt_source_unregister(), but frees nothing, so other threads may go on using the source,
 * which stays disabled. For the exit of a process whose threads still run. */
HVT_API void hvt_source_close(hvt_source* source);

/* Any thread. Whether a recording is on. */
HVT_API int hvt_source_enabled(const hvt_source* source);

/* ---- Time ---- */

/* Any thread. The machine's continuous clock, in nanoseconds. */
HVT_API int64_t hvt_now(void);

#define HVT_UNKNOWN_TIME INT64_MIN

/* Any thread. The own clock read `ticks` at some moment between two readings of hvt_now(). Either may be
 * HVT_UNKNOWN_TIME. Records are converted once there is a sample on each side of them. */
HVT_API void hvt_source_clock_sample(hvt_source* source, int64_t before, uint64_t ticks, int64_t after);

/* Only inside flush. Records from `ticks` on may still follow. The whole trace waits for them, so hold a
 * watermark back for one flush at most, and write what takes longer with HVT_DEFERRED. */
HVT_API void hvt_source_watermark(hvt_source* source, uint64_t ticks);
/* The same, with a time from hvt_now(), for work whose ticks are not known until it has finished. */
HVT_API void hvt_source_watermark_at(hvt_source* source, int64_t time);

/* Any thread, with no write under way. The own clock began anew: ticks given from here on are the new
 * counter's. Give a sample of it soon. */
HVT_API void hvt_source_reset(hvt_source* source);

/* ---- Events ---- */

typedef enum hvt_kind {
  HVT_KIND_INSTANT = 0,
  HVT_KIND_BEGIN = 1,
  HVT_KIND_END = 2,    /* Closes the lane's latest open begin, and has the same name. */
  HVT_KIND_SPAN = 3,   /* A start and an end in one record. Spans may overlap. */
  HVT_KIND_COUNTER = 4 /* Its first field, a number, is the value. */
} hvt_kind;

typedef enum hvt_type {
  HVT_TYPE_INT = 0,
  HVT_TYPE_UINT = 1,
  HVT_TYPE_FLOAT = 2,
  HVT_TYPE_BOOL = 3,
  HVT_TYPE_STRING = 4,
  HVT_TYPE_BYTES = 5,
  HVT_TYPE_ADDRESS = 6,
  HVT_TYPE_FLOW = 7, /* Links all records of the trace that have the same value. 0 links nothing. */
  HVT_TYPE_TIME = 8  /* Ticks of the source's clock, converted like the record's own. 0 means unknown. */
} hvt_type;

typedef struct hvt_field {
  const char* name;
  hvt_type type;
} hvt_field;

typedef struct hvt_event_desc {
  size_t size;
  const char* category; /* Not "hvtrace". Names have at most 256 bytes. */
  const char* name;
  hvt_kind kind;
  const hvt_field* fields; /* At most 63. */
  size_t field_count;
} hvt_event_desc;

/* Any thread. Copies `desc`; an equal one gives the same event again. Null if it is invalid, or if the source
 * has 65,535 events already. */
HVT_API const hvt_event* hvt_event_define(hvt_source* source, const hvt_event_desc* desc);

/* Any thread. Whether a recording wants the event. Null is never enabled. */
HVT_API int hvt_event_enabled(const hvt_event* event);

/* ---- Records ---- */

/* A field's value. Strings and bytes are copied by the write, and cut at 4,000 bytes. */
typedef struct hvt_value {
  uint64_t word;
  const void* data;
} hvt_value;

static inline hvt_value hvt_bytes(const void* data, size_t size) {
  hvt_value value;
  value.word = size;
  value.data = data;
  return value;
}
static inline hvt_value hvt_string(const char* text) { return hvt_bytes(text, text ? strlen(text) : 0); }
/* Also for bool, address, flow and time. */
static inline hvt_value hvt_uint(uint64_t number) {
  hvt_value value = hvt_bytes(NULL, 0);
  value.word = number;
  return value;
}
static inline hvt_value hvt_int(int64_t number) { return hvt_uint((uint64_t)number); }
static inline hvt_value hvt_float(double number) {
  hvt_value value = hvt_uint(0);
  memcpy(&value.word, &number, sizeof number);
  return value;
}

/* Any thread. A lane holds one writer's records in order of time: a queue, a core, an engine. It lives as
 * long as its source. Null past 4,096 lanes. */
HVT_API hvt_lane* hvt_lane_open(hvt_source* source, const char* name);

/* The record is older than a flush that has returned, or than the lane's last record, because its work was
 * unfinished then. It is stored at its true time and is not counted as late. */
#define HVT_DEFERRED 1u

/* One thread at a time for each lane. `values` has one entry for each field. They do nothing if the event is
 * not enabled. Spans are in order of their start. */
HVT_API void hvt_write(hvt_lane* lane, const hvt_event* event, uint64_t ticks, const hvt_value* values,
                       unsigned flags);
HVT_API void hvt_write_span(hvt_lane* lane, const hvt_event* event, uint64_t start, uint64_t end,
                            const hvt_value* values, unsigned flags);

/* Any thread. `count` records belonged after the lane's last one, but the source could not keep them. */
HVT_API void hvt_lane_lost(hvt_lane* lane, uint64_t count);

/* Any thread. `count` more records will be written to the lane, or given to hvt_lane_lost(); a negative count
 * takes some back. Those that are missing when the recording or the process ends, even by a crash, are
 * counted as lost. Each recording starts from none. Expect all of a lane's records, or none. */
HVT_API void hvt_lane_expect(hvt_lane* lane, int64_t count);

/* ---- The calling process ---- */

/* Any thread. The source behind the macros of <hvtrace/trace.hpp>, for defining events whose names are known
 * only at run time. Never unregister it. After fork, the child has a new one. */
HVT_API hvt_source* hvt_process(void);

/* Any thread. Writes an event of hvt_process(), not a span, on the calling thread's lane at the present
 * time. Returns 0 if it was not enabled, or was dropped. */
HVT_API int hvt_thread_write(const hvt_event* event, const hvt_value* values);

/* Any thread. Closes a begin for which hvt_thread_write() returned `begun`. If that was dropped, this is
 * dropped and counted too, so that slices keep their nesting. */
HVT_API void hvt_thread_end(const hvt_event* event, const hvt_value* values, int begun);

/* A span that may end on another thread. It is one record, written when it ends. */
typedef struct hvt_span hvt_span;

/* Any thread, but not a signal handler. `event` is a span of hvt_process(). Copies `values`. Null if the
 * event is not enabled. */
HVT_API hvt_span* hvt_span_begin(const hvt_event* event, const hvt_value* values);
/* Likewise. Frees the span, which may be null. */
HVT_API void hvt_span_end(hvt_span* span);

/* Holds threads' records back until it is known whether they are wanted. One thread at a time may use it or
 * be inside it. Each function accepts null. */
typedef struct hvt_speculation hvt_speculation;

/* Room for `bytes` of records; further ones are counted as lost if it is committed. Null while no recording
 * is on. */
HVT_API hvt_speculation* hvt_speculation_open(size_t bytes);
/* From now on this thread's records go to `speculation`, or with null to the trace. Returns the
 * one that they went to before. */
HVT_API hvt_speculation* hvt_speculation_enter(hvt_speculation* speculation);
/* The first of these two to be called decides, for the records so far and for those that follow. */
HVT_API void hvt_speculation_commit(hvt_speculation* speculation);
HVT_API void hvt_speculation_discard(hvt_speculation* speculation);
/* Once no thread is inside it. Discards it if it is undecided, and frees it. */
HVT_API void hvt_speculation_close(hvt_speculation* speculation);

#ifdef __cplusplus
}
#endif

#endif
