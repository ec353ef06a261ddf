# The reset vector of QEMU's `virt` board jumps to the start of RAM.
  .section .text.start
  .globl _start
_start:
  la sp, stack_top
  j firmware_main
