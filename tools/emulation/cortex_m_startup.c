/* The vector table, the clock and semihosting of an emulated Cortex-M. QEMU loads .data itself. */
#include <stdint.h>

#define SYSTICK ((volatile uint32_t *)0xE000E010)
#define CPACR (*(volatile uint32_t *)0xE000ED88)
enum { SYS_WRITE0 = 0x04, SYS_EXIT = 0x18, APPLICATION_EXIT = 0x20026, SYSTICK_PERIOD = 1 << 24 };

extern char stack_top[];
int main(void);
static volatile uint32_t systick_period_count;

int32_t call_host(uint32_t operation, const void *argument) {
  register uint32_t r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return (int32_t)r0;
}

void exit_with_error(const char *message) {
  call_host(SYS_WRITE0, message);
  call_host(SYS_EXIT, 0);
}

uint64_t get_tick_count(void) {
  uint32_t period_count, remaining_ticks;
  do {
    period_count = systick_period_count;
    remaining_ticks = SYSTICK[2];
  } while (period_count != systick_period_count || remaining_ticks == 0);
  return (uint64_t)(period_count + 1) * SYSTICK_PERIOD - remaining_ticks;
}

static void handle_systick(void) { systick_period_count++; }

static void handle_fault(void) { exit_with_error("the core raised a fault\n"); }

static void handle_reset(void) {
#ifdef __ARM_FP
  CPACR |= 0xF << 20;
  __asm__ volatile("dsb\nisb" ::: "memory");
#endif
  SYSTICK[1] = SYSTICK_PERIOD - 1;
  SYSTICK[2] = 0;
  SYSTICK[0] = 7; /* Count the core's clock, with interrupts. */
  call_host(SYS_EXIT, main() ? 0 : (void *)APPLICATION_EXIT);
}

__attribute__((section(".vectors"), used)) static const void *const vectors[16] = {
    stack_top, handle_reset, [2 ... 14] = handle_fault, handle_systick};
