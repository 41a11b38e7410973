# For this machine:  make MODEL=model.lite
# For a board:       make MODEL=model.lite CPU=raspberry-pi-4 CC=aarch64-linux-gnu-gcc
# A detector:        make detect MODEL=model.lite
# A language model:  make generate MODEL=model.lite
MODEL ?= model.lite
CPU ?= host
LITE ?= lite
CFLAGS ?= -std=c11 -O2 -Wall -Wextra -Werror

classify detect generate: %: %.c model.o
	$(CC) $(CFLAGS) $^ -pthread -o $@

# This also writes model.h.
model.o: $(MODEL)
	$(LITE) compile $< --for $(CPU) -o $@

clean:
	rm -f classify detect generate model.o model.h

.PHONY: clean
