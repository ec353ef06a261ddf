/* The benchmark's events for LTTng-UST, which includes this file several times. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER bench
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "lttng_event.h"

#if !defined(BENCH_LTTNG_EVENT_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define BENCH_LTTNG_EVENT_H

#include <lttng/tracepoint.h>

LTTNG_UST_TRACEPOINT_EVENT(bench, event, LTTNG_UST_TP_ARGS(int64_t, sequence, int64_t, size),
                           LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int64_t, sequence, sequence)
                                                   lttng_ust_field_integer(int64_t, size, size)))

LTTNG_UST_TRACEPOINT_EVENT(bench, string, LTTNG_UST_TP_ARGS(int64_t, sequence, const char*, path),
                           LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int64_t, sequence, sequence)
                                                   lttng_ust_field_string(path, path)))

#endif

#include <lttng/tracepoint-event.h>
