/* Assertions for the C test programs. A failure ends the program. */
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))
#define CHECK_OK(call) CHECK((call) == LITE_OK)
