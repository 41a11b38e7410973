#ifndef UART_H
#define UART_H

#include <stddef.h>
#include <stdint.h>

enum { CLOCK_HERTZ = 25000000 };

void uart_initialize(uint32_t baud);
/* Wait for a byte, and return it. */
int uart_read_byte(void);
void uart_write_bytes(const uint8_t *bytes, size_t byte_count);

#endif
