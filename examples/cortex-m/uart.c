/* UART 0 of the MPS2. Replace this file for another board. */
#include "uart.h"

typedef struct {
  uint32_t data, state, control, interrupt_clear, baud_divisor;
} uart_registers;

#define UART ((volatile uart_registers *)0x40004000)
#define NVIC_ENABLE (*(volatile uint32_t *)0xE000E100)
#define NVIC_CLEAR_PENDING (*(volatile uint32_t *)0xE000E280)
enum { TX = 1, RX = 2, RX_INTERRUPT_ENABLE = 8, RX_IRQ_MASK = 1 };

void uart_initialize(uint32_t baud) {
  UART->baud_divisor = CLOCK_HERTZ / baud;
  UART->control = TX | RX | RX_INTERRUPT_ENABLE;
  (void)UART->data; /* QEMU delivers earlier input only after a read. */
  /* A masked interrupt runs no handler, but still ends WFI. */
  __asm__ volatile("cpsid i");
  NVIC_ENABLE = RX_IRQ_MASK;
}

int uart_read_byte(void) {
  for (;;) {
    UART->interrupt_clear = RX;
    NVIC_CLEAR_PENDING = RX_IRQ_MASK;
    if (UART->state & RX) return (uint8_t)UART->data;
    __asm__ volatile("wfi");
  }
}

void uart_write_bytes(const uint8_t *bytes, size_t byte_count) {
  for (size_t index = 0; index < byte_count; index++) {
    while (UART->state & TX) continue;
    UART->data = bytes[index];
  }
}
