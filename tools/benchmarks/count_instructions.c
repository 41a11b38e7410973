/* A QEMU 7 plugin. On each getppid() in the guest, it prints the number of instructions executed
 * since the previous one. GETPPID is that system call's number on the guest's architecture. */
#include <inttypes.h>
#include <stdio.h>

extern size_t qemu_plugin_tb_n_insns(const void *);
extern void qemu_plugin_register_vcpu_tb_exec_inline(void *, int operation, void *, uint64_t);
extern void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void *));
extern void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void (*)(uint64_t, unsigned, int64_t));

const int qemu_plugin_version = 1;
static uint64_t instruction_count;

static void instrument_block(uint64_t plugin, void *block) {
  const int inline_add_u64 = 0;
  qemu_plugin_register_vcpu_tb_exec_inline(block, inline_add_u64, &instruction_count,
                                           qemu_plugin_tb_n_insns(block));
}

static void handle_syscall(uint64_t plugin, unsigned vcpu_index, int64_t syscall_number) {
  if (syscall_number == GETPPID) {
    dprintf(1, "%" PRIu64 "\n", instruction_count);
    instruction_count = 0;
  }
}

int qemu_plugin_install(uint64_t plugin) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, instrument_block);
  qemu_plugin_register_vcpu_syscall_cb(plugin, handle_syscall);
  return 0;
}
