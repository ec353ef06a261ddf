/* The demo's DSP: bare-metal RISC-V, for QEMU's `virt` board. It low-pass filters blocks of audio. */
#include <hvtrace/dsp.h>

#include "audio.h"

/* NOLINTBEGIN(performance-no-int-to-ptr) */
#define RAM ((char*)0x80000000)
#define AUDIO ((volatile demo_audio*)(RAM + DEMO_AUDIO_OFFSET))
#define TIMER ((volatile uint32_t*)0x200bff8)
#define TIMER_COMPARE ((volatile uint32_t*)0x2004000)
#define POWER ((volatile uint32_t*)0x100000)

#define POWER_RESET 0x7777u
#define STATUS_INTERRUPTS 8u
#define TIMER_INTERRUPT 0x80u
#define TIMER_HZ 10000000u
#define TICK_PERIOD (TIMER_HZ / 2000)
#define TICKS_PER_HEARTBEAT 20u
/* Requests come in bursts, and the answers are quickest while the core is awake. */
#define STAY_AWAKE (TIMER_HZ / 20000)
/* The 32 bits that are traced would first wrap after 7 minutes. Starting near their end shows it at once. */
#define TIMER_START (0u - TIMER_HZ / 4)

enum { BOOT, FILTER_BEGIN, FILTER_END, PEAK, HEARTBEAT, EVENT_COUNT };

static const char* const events[EVENT_COUNT] = {
    [BOOT] = "instant audio:boot timer",
    [FILTER_BEGIN] = "begin audio:filter block flow:flow",
    [FILTER_END] = "end audio:filter",
    [PEAK] = "counter audio:peak value",
    [HEARTBEAT] = "instant audio:heartbeat timer",
};

static uint64_t read_timer(void) { return TIMER[0]; }

static uint32_t mask_interrupts(void) {
  uint32_t status = 0;
  __asm__ volatile("csrrc %0, mstatus, %1" : "=r"(status) : "r"(STATUS_INTERRUPTS) : "memory");
  return status & STATUS_INTERRUPTS;
}

static void restore_interrupts(uint32_t saved) {
  __asm__ volatile("csrs mstatus, %0" ::"r"(saved) : "memory");
}

static const hvt_dsp_config config = {
    .memory = RAM + DEMO_TRACE_OFFSET,
    .bytes = DEMO_TRACE_BYTES,
    .name = "audio DSP",
    .events = events,
    .event_count = EVENT_COUNT,
    .ticks = read_timer,
    .rate_hz = TIMER_HZ,
    .clock_bits = 32,
    .mask_interrupts = mask_interrupts,
    .restore_interrupts = restore_interrupts,
};

static hvt_dsp trace;

static void schedule_tick(void) {
  uint32_t high = 0;
  uint32_t low = 0;
  do {
    high = TIMER[1];
    low = TIMER[0];
  } while (high != TIMER[1]);
  const uint64_t next = ((uint64_t)high << 32 | low) + TICK_PERIOD;
  TIMER_COMPARE[1] = UINT32_MAX;
  TIMER_COMPARE[0] = (uint32_t)next;
  TIMER_COMPARE[1] = (uint32_t)(next >> 32);
}

__attribute__((interrupt("machine"), aligned(4))) static void on_tick(void) {
  static uint32_t ticks;
  if (++ticks % TICKS_PER_HEARTBEAT == 0) HVT_DSP_TRACE(&trace, HEARTBEAT, TIMER[0]);
  schedule_tick();
}

/* A moving average. Returns the output's peak. */
static uint32_t filter(void) {
  static int16_t history[DEMO_FILTER_TAPS];
  uint32_t peak = 0;
  for (int i = 0; i < DEMO_BLOCK_SAMPLES; ++i) {
    int32_t sum = 0;
    history[i % DEMO_FILTER_TAPS] = AUDIO->input[i];
    for (int tap = 0; tap < DEMO_FILTER_TAPS; ++tap) sum += history[tap];
    const int32_t sample = sum / DEMO_FILTER_TAPS;
    const uint32_t level = (uint32_t)(sample < 0 ? -sample : sample);
    AUDIO->output[i] = (int16_t)sample;
    if (level > peak) peak = level;
  }
  return peak;
}

static void serve(uint32_t block) {
  HVT_DSP_FENCE();
  HVT_DSP_TRACE(&trace, FILTER_BEGIN, block, block);
  HVT_DSP_TRACE(&trace, PEAK, filter());
  HVT_DSP_TRACE(&trace, FILTER_END);
  AUDIO->completed = block;
}

void firmware_main(void) {
  TIMER[0] = TIMER_START;
  hvt_dsp_init(&trace, &config);
  HVT_DSP_TRACE(&trace, BOOT, TIMER[0]);
  AUDIO->reset = 0;
  schedule_tick();
  __asm__ volatile("csrw mtvec, %0" ::"r"(on_tick));
  __asm__ volatile("csrw mie, %0" ::"r"(TIMER_INTERRUPT));
  restore_interrupts(STATUS_INTERRUPTS);

  for (uint32_t asked = TIMER[0]; AUDIO->reset == 0;) {
    if (AUDIO->submitted != AUDIO->completed) serve(AUDIO->submitted);
    if (hvt_dsp_poll(&trace)) asked = TIMER[0];
    if (TIMER[0] - asked > STAY_AWAKE) __asm__ volatile("wfi");
  }
  mask_interrupts();
  *POWER = POWER_RESET;
  for (;;) __asm__ volatile("wfi");
}
/* NOLINTEND(performance-no-int-to-ptr) */
