/* Tracing for firmware, into memory that it shares with Linux: `hvtrace record --dsp PATH[@OFFSET]` reads it.
 * Freestanding C99, with no libc, no allocation and no atomic instruction. One region serves one core.
 *
 *   0    description  written once by the firmware       Each part has cache lines of its own, and all
 *   128  state        written by the firmware            access is by aligned 32-bit words, little-endian.
 *   256  host         written by the host
 *   384  text         the name, then a line for each event; each ends with a NUL
 *        ring         records: header, sequence number, ticks (two words above 32 bits), values
 *
 * Writing never waits: with no room the record is dropped, and the gap in the sequence numbers counts it. */
#ifndef HVTRACE_DSP_H
#define HVTRACE_DSP_H

#include <stddef.h>
#include <stdint.h>

/* Orders all earlier memory accesses before all later ones. Define it first, for other compilers. */
#ifndef HVT_DSP_FENCE
#define HVT_DSP_FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif

/* ---- The layout ---- */

#define HVT_DSP_MAGIC 0x44545648u /* "HVTD" */
#define HVT_DSP_VERSION 1u
#define HVT_DSP_MAX_EVENTS 1024u
#define HVT_DSP_MAX_VALUES 15u
#define HVT_DSP_MIN_RING_WORDS 32u

/* A record's header, from the lowest bit: event 10, number of values 4, boot 4, check 14. */
#define HVT_DSP_COUNT_SHIFT 10
#define HVT_DSP_BOOT_SHIFT 14
#define HVT_DSP_CHECK_SHIFT 18

typedef struct hvt_dsp_region {
  uint32_t magic; /* Written last. */
  uint32_t version;
  uint32_t rate_hz;
  uint32_t clock_bits;
  uint32_t max_drift_ppm;
  uint32_t text_words;
  uint32_t ring_words; /* A power of two. */
  uint32_t description_padding[25];

  uint32_t head;     /* Words written. Like tail, it runs on past the ring's size. */
  uint32_t produced; /* Records written or dropped. */
  uint32_t boot;     /* Starts that found the region intact. */
  uint32_t seal;     /* hvt_dsp_seal() of those three. */
  uint32_t answer;   /* The request that the next four words answer. */
  uint32_t answer_boot;
  uint32_t answer_ticks[2];
  uint32_t answer_seal; /* hvt_dsp_seal() of the ticks, and of boot ^ request. */
  uint32_t state_padding[23];

  uint32_t reader; /* Not 0 once a host has set tail. A start that rebuilds the region clears it. */
  uint32_t tail;   /* Words read. */
  uint32_t request;
  uint32_t host_padding[29];
} hvt_dsp_region;

static inline uint32_t hvt_dsp_mix(uint32_t sum, uint32_t word) {
  sum = (sum ^ word) * 0x9e3779b1u;
  return sum ^ (sum >> 15);
}

static inline uint32_t hvt_dsp_seal(uint32_t first, uint32_t second, uint32_t third) {
  return hvt_dsp_mix(hvt_dsp_mix(hvt_dsp_mix(HVT_DSP_MAGIC, first), second), third);
}

/* A record's first word, with its check. That covers its position, so a stale lap of the ring fails it. */
static inline uint32_t hvt_dsp_header(uint32_t position, const uint32_t* record, uint32_t words) {
  const uint32_t fields = record[0] & ((1u << HVT_DSP_CHECK_SHIFT) - 1);
  uint32_t sum = hvt_dsp_mix(hvt_dsp_mix(HVT_DSP_MAGIC, position), fields);
  for (uint32_t i = 1; i < words; ++i) sum = hvt_dsp_mix(sum, record[i]);
  return (sum >> HVT_DSP_CHECK_SHIFT << HVT_DSP_CHECK_SHIFT) | fields;
}

/* ---- For the firmware ---- */

typedef struct hvt_dsp_config {
  void* memory; /* Aligned to a cache line of at most 128 bytes. Keep it out of what a start clears. */
  uint32_t bytes;
  const char* name;

  /* An event's number is its place here. Each is "KIND CATEGORY:NAME [FIELD[:TYPE]]...", where KIND is
   * instant, begin, end or counter, and TYPE is uint (the default), int, float, bool, address or flow. */
  const char* const* events;
  uint32_t event_count;

  uint64_t (*ticks)(void); /* Reads the counter. */
  uint32_t rate_hz;
  uint32_t clock_bits;    /* Where it wraps: 8 to 64. */
  uint32_t max_drift_ppm; /* 0 means 750, which covers a crystal. */

  /* Null if no interrupt handler traces. The second is given what the first returned. */
  uint32_t (*mask_interrupts)(void);
  void (*restore_interrupts)(uint32_t saved);

  /* Null if the memory is coherent or uncached. They may round the range out to whole cache lines. */
  void (*write_back)(const volatile void* start, size_t bytes);
  void (*invalidate)(const volatile void* start, size_t bytes);
} hvt_dsp_config;

/* Private copies, so that garbage in the region cannot send a write outside it. While it is all zero, as
 * before hvt_dsp_init(), the calls below do nothing. */
typedef struct hvt_dsp {
  const hvt_dsp_config* config;
  volatile hvt_dsp_region* region;
  volatile uint32_t* ring;
  uint32_t ring_words;
  uint32_t head;
  uint32_t produced;
  uint32_t boot;
} hvt_dsp;

static inline void hvt_dsp_push_(const hvt_dsp_config* config, const volatile void* start, uint32_t words) {
  if (config->write_back) config->write_back(start, words * sizeof(uint32_t));
  HVT_DSP_FENCE();
}

static inline void hvt_dsp_pull_(const hvt_dsp_config* config, const volatile void* start, uint32_t words) {
  if (config->invalidate) config->invalidate(start, words * sizeof(uint32_t));
  HVT_DSP_FENCE();
}

static inline void hvt_dsp_publish_(const hvt_dsp* dsp) {
  dsp->region->head = dsp->head;
  dsp->region->produced = dsp->produced;
  dsp->region->boot = dsp->boot;
  dsp->region->seal = hvt_dsp_seal(dsp->head, dsp->produced, dsp->boot);
  hvt_dsp_push_(dsp->config, &dsp->region->head, 4);
}

/* With interrupts masked, so every record with an earlier time is already in the ring: the answer is a clock
 * sample and a flush in one. */
static inline int hvt_dsp_answer_(const hvt_dsp* dsp) {
  volatile hvt_dsp_region* const region = dsp->region;
  const uint32_t request = region->request;
  if (request == region->answer) return 0;
  HVT_DSP_FENCE();
  const uint64_t ticks = dsp->config->ticks();
  region->answer_boot = dsp->boot;
  region->answer_ticks[0] = (uint32_t)ticks;
  region->answer_ticks[1] = (uint32_t)(ticks >> 32);
  region->answer_seal = hvt_dsp_seal((uint32_t)ticks, (uint32_t)(ticks >> 32), dsp->boot ^ request);
  hvt_dsp_push_(dsp->config, &region->answer_boot, 4);
  region->answer = request;
  hvt_dsp_push_(dsp->config, &region->answer, 1);
  return 1;
}

/* The first change takes the magic away, so that the host never believes half a description. */
static inline void hvt_dsp_describe_(const hvt_dsp_config* config, volatile uint32_t* word, uint32_t value) {
  volatile hvt_dsp_region* const region = (volatile hvt_dsp_region*)config->memory;
  if (*word == value) return;
  if (region->magic != 0) {
    region->magic = 0;
    hvt_dsp_push_(config, &region->magic, 1);
  }
  *word = value;
}

/* Returns the words that the text takes, each string padded to whole ones. Stores them if `text` is given. */
static inline uint32_t hvt_dsp_text_(const hvt_dsp_config* config, volatile uint32_t* text) {
  uint32_t words = 0;
  for (uint32_t line = 0; line <= config->event_count; ++line) {
    const char* next = line == 0 ? config->name : config->events[line - 1];
    uint32_t word;
    do {
      word = 0;
      for (int shift = 0; shift < 32 && next && *next; shift += 8)
        word |= (uint32_t)(uint8_t)*next++ << shift;
      if (text) hvt_dsp_describe_(config, &text[words], word);
      ++words;
    } while (word >> 24 != 0);
  }
  return words;
}

/* Call at every start, before any interrupt handler traces; the host takes it that the counter began anew. If
 * the region survived a reset, records that the host has not read are kept. `config` must outlive `dsp`.
 * Returns 0 if it is invalid, or its memory is too small. */
static inline int hvt_dsp_init(hvt_dsp* dsp, const hvt_dsp_config* config) {
  volatile hvt_dsp_region* const region = (volatile hvt_dsp_region*)config->memory;
  dsp->config = NULL;
  if (!region || !config->ticks || config->rate_hz == 0 || config->clock_bits < 8 ||
      config->clock_bits > 64 || config->event_count > HVT_DSP_MAX_EVENTS ||
      !config->mask_interrupts != !config->restore_interrupts) {
    return 0;
  }
  volatile uint32_t* const text = (volatile uint32_t*)(region + 1);
  const uint32_t text_words = hvt_dsp_text_(config, NULL);
  const uint32_t fixed_words = (uint32_t)(sizeof(hvt_dsp_region) / 4) + text_words;
  if (config->bytes / 4 < fixed_words + HVT_DSP_MIN_RING_WORDS) return 0;
  dsp->region = region;
  dsp->ring = text + text_words;
  dsp->ring_words = HVT_DSP_MIN_RING_WORDS;
  while (dsp->ring_words * 2 <= config->bytes / 4 - fixed_words) dsp->ring_words *= 2;

  hvt_dsp_pull_(config, region, fixed_words + dsp->ring_words);
  hvt_dsp_describe_(config, &region->seal, hvt_dsp_seal(region->head, region->produced, region->boot));
  hvt_dsp_describe_(config, &region->version, HVT_DSP_VERSION);
  hvt_dsp_describe_(config, &region->rate_hz, config->rate_hz);
  hvt_dsp_describe_(config, &region->clock_bits, config->clock_bits);
  hvt_dsp_describe_(config, &region->max_drift_ppm, config->max_drift_ppm);
  hvt_dsp_describe_(config, &region->text_words, text_words);
  hvt_dsp_describe_(config, &region->ring_words, dsp->ring_words);
  hvt_dsp_text_(config, text);

  const int intact = region->magic == HVT_DSP_MAGIC;
  dsp->head = intact ? region->head : 0;
  dsp->produced = intact ? region->produced : 0;
  dsp->boot = intact ? region->boot + 1 : 0;
  dsp->config = config;
  if (!intact) {
    region->reader = 0;
    region->request = 0;
    region->answer = 0;
    hvt_dsp_push_(config, region, fixed_words);
  }
  hvt_dsp_publish_(dsp);
  region->magic = HVT_DSP_MAGIC;
  hvt_dsp_push_(config, &region->magic, 1);
  return 1;
}

/* Any context. Answers the host's request, if there is one, and returns 1 then. The sooner that happens, the
 * tighter the error bounds: call it from the idle loop or a timer. Every write does it too. */
static inline int hvt_dsp_poll(hvt_dsp* dsp) {
  const hvt_dsp_config* const config = dsp->config;
  if (!config) return 0;
  const uint32_t saved = config->mask_interrupts ? config->mask_interrupts() : 0;
  hvt_dsp_pull_(config, &dsp->region->reader, 3);
  const int answered = hvt_dsp_answer_(dsp);
  if (config->restore_interrupts) config->restore_interrupts(saved);
  return answered;
}

/* Any context. Records an event now, with a word for each of its fields; a float is given as its bits.
 * Returns 1 if it was stored. The time is read with interrupts masked, so records are never out of order. */
static inline int hvt_dsp_write(hvt_dsp* dsp, uint32_t event, const uint32_t* values, uint32_t count) {
  const hvt_dsp_config* const config = dsp->config;
  uint32_t record[4 + HVT_DSP_MAX_VALUES];
  uint32_t words = 0;
  if (!config || event >= config->event_count || count > HVT_DSP_MAX_VALUES) return 0;
  const uint32_t saved = config->mask_interrupts ? config->mask_interrupts() : 0;
  const uint64_t ticks = config->ticks();
  record[words++] = event | count << HVT_DSP_COUNT_SHIFT | (dsp->boot & 15) << HVT_DSP_BOOT_SHIFT;
  record[words++] = dsp->produced++;
  record[words++] = (uint32_t)ticks;
  if (config->clock_bits > 32) record[words++] = (uint32_t)(ticks >> 32);
  /* Volatile, or the compiler would call memcpy. */
  for (uint32_t i = 0; i < count; ++i) record[words++] = ((const volatile uint32_t*)values)[i];

  hvt_dsp_pull_(config, &dsp->region->reader, 3);
  const uint32_t reader = dsp->region->reader;
  HVT_DSP_FENCE();
  const int room = dsp->head - (reader != 0 ? dsp->region->tail : 0) <= dsp->ring_words - words;
  if (room) {
    const uint32_t start = dsp->head & (dsp->ring_words - 1);
    const uint32_t to_end = dsp->ring_words - start;
    record[0] = hvt_dsp_header(dsp->head, record, words);
    for (uint32_t i = 0; i < words; ++i) dsp->ring[(start + i) & (dsp->ring_words - 1)] = record[i];
    hvt_dsp_push_(config, dsp->ring + start, words < to_end ? words : to_end);
    if (words > to_end) hvt_dsp_push_(config, dsp->ring, words - to_end);
    dsp->head += words;
  }
  hvt_dsp_publish_(dsp);
  hvt_dsp_answer_(dsp);
  if (config->restore_interrupts) config->restore_interrupts(saved);
  return room;
}

/* HVT_DSP_TRACE(&dsp, EVENT, values...), in C. */
#define HVT_DSP_TRACE(dsp, ...)                                                               \
  do {                                                                                        \
    const uint32_t hvt_words_[] = {__VA_ARGS__};                                              \
    hvt_dsp_write(dsp, hvt_words_[0], hvt_words_ + 1, (uint32_t)(sizeof hvt_words_ / 4) - 1); \
  } while (0)

#endif
