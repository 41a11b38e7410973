/* The vector table and the reset handler. A vendor's SDK has its own. */
#include <stdint.h>
#include <string.h>

#include "model.h"

#define CPACR (*(volatile uint32_t *)0xE000ED88)
enum { APPLICATION_STACK_BYTES = 512 };
enum { STACK_LENGTH = (MODEL_STACK_BYTES + APPLICATION_STACK_BYTES) / sizeof(uint64_t) };

extern char data_start[], data_end[], data_image[], bss_start[], bss_end[];
int main(void);
__attribute__((section(".stack"))) static uint64_t stack[STACK_LENGTH];

static void halt_core(void) {
  for (;;) __asm__ volatile("wfi");
}

void handle_reset(void) {
  CPACR |= 0xF << 20; /* Enable the FPU. */
  __asm__ volatile("dsb\nisb" ::: "memory");
  memcpy(data_start, data_image, data_end - data_start);
  memset(bss_start, 0, bss_end - bss_start);
  main();
  halt_core();
}

__attribute__((section(".vectors"), used)) static const struct {
  uint64_t *stack_top;
  void (*handlers[3])(void); /* Reset, NMI and HardFault. */
} vectors = {stack + STACK_LENGTH, {handle_reset, halt_core, halt_core}};
