#include "fibers.h"

#ifdef __x86_64__
// swapcontext makes a system call for the signal mask, which would dominate a test run.
asm(R"(
  .pushsection .text
  .globl tegula_simt_switch
  .hidden tegula_simt_switch
  .type tegula_simt_switch, @function
tegula_simt_switch:
  .irp saved, rbp, rbx, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbx, rbp
  pop %\saved
  .endr
  ret
  .size tegula_simt_switch, . - tegula_simt_switch
  .popsection
)");
#endif
