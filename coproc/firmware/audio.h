/* The demo DSP's memory, as the firmware and the host program that feeds it agree on it. */
#ifndef HVTRACE_DEMO_AUDIO_H
#define HVTRACE_DEMO_AUDIO_H

#include <stdint.h>

/* From the start of its RAM. The firmware and its stack lie below these. */
#define DEMO_TRACE_OFFSET 0x10000
#define DEMO_TRACE_BYTES 0x10000
#define DEMO_AUDIO_OFFSET 0x20000

#define DEMO_SAMPLE_RATE 48000
#define DEMO_BLOCK_SAMPLES 256
#define DEMO_FILTER_TAPS 32

typedef struct demo_audio {
  uint32_t submitted; /* By the host, after `input`: the number of a block, from 1. */
  uint32_t completed; /* By the DSP, after `output`. */
  uint32_t reset;     /* The host sets it; the DSP resets itself, and clears it once it is up again. */
  int16_t input[DEMO_BLOCK_SAMPLES];
  int16_t output[DEMO_BLOCK_SAMPLES];
} demo_audio;

#endif
