"""From LLVM IR to a linked block of machine code, an object file, an archive or a shared object."""
