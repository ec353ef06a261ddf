/* .bss is part of the image, so the board's reset, which loads the image again, clears it. */
SECTIONS {
  . = 0x80000000;
  .text : { *(.text.start) *(.text*) *(.rodata*) *(.srodata*) }
  .data : ALIGN(4096) { *(.data*) *(.sdata*) *(.sbss*) *(.bss*) LONG(0) }
  stack_top = 0x80010000;
  ASSERT(. + 0x2000 <= stack_top, "the firmware leaves no room for its stack")
}
