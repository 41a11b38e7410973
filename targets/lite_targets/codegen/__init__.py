"""Target-independent parts of code generation, shared by the cpu, OpenCL and FPGA targets."""
