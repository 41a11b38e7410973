// The reference core under Verilator, with an AXI4-Lite manager and a protocol-checking memory.
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>

#include "Vedgelite_core.h"
#include "verilated.h"

struct MemoryConditions {
    uint32_t latency, stall_percent, fails_reads, fails_writes, is_hung, violations;
};

struct Burst {
    uint32_t address, beats;
    uint64_t ready_cycle;
};

struct Beat {
    uint64_t data;
    bool is_last;
};

struct Testbench {
    VerilatedContext context;
    Vedgelite_core core{&context};
    uint8_t *memory;
    uint32_t size, base;
    MemoryConditions *conditions;
    uint64_t cycle_count = 0;
    std::minstd_rand random;
    std::deque<Burst> reads, writes;
    std::deque<Beat> beats;
    std::deque<uint64_t> responses;
    // A payload that was valid but not accepted in the last cycle. AXI requires it to stay stable.
    struct PendingTransfer {
        bool is_waiting = false;
        uint64_t payload = 0;
    } ar, aw, w;

    void check_protocol(bool condition) { conditions->violations += !condition; }

    bool is_ready() {
        const uint32_t stalls = conditions->stall_percent;
        return !conditions->is_hung && (!stalls || random() % 100 >= stalls);
    }

    bool check_handshake(PendingTransfer &pending, bool valid, bool ready, uint64_t payload) {
        check_protocol(!pending.is_waiting || (valid && payload == pending.payload));
        pending = {valid && !ready, payload};
        return valid && ready;
    }

    Burst make_burst(uint32_t address, uint32_t length, uint32_t width, uint32_t kind) {
        const uint64_t bytes = 8 * (length + 1);
        const bool is_inside = address >= base && address - base + bytes <= size;
        check_protocol(is_inside && length < 16 && width == 3 && kind == 1);
        check_protocol(address % 8 == 0 && address % 4096 + bytes <= 4096);
        return {is_inside ? address - base : 0, length + 1, cycle_count + conditions->latency};
    }

    void advance_cycle() {
        auto &c = core;
        c.aclk = 0;
        c.m_axi_arready = is_ready(), c.m_axi_awready = is_ready();
        c.m_axi_wready = is_ready();
        c.m_axi_rvalid = !reads.empty() && reads.front().ready_cycle <= cycle_count && is_ready();
        c.m_axi_bvalid = !responses.empty() && responses.front() <= cycle_count && is_ready();
        c.m_axi_rresp = 2 * conditions->fails_reads, c.m_axi_bresp = 2 * conditions->fails_writes;
        if (c.m_axi_rvalid) {
            std::memcpy(&c.m_axi_rdata, memory + reads.front().address, 8);
            c.m_axi_rlast = reads.front().beats == 1;
        }
        c.eval();
        if (c.aresetn) serve_memory();
        c.aclk = 1;
        c.eval();
        ++cycle_count;
    }

    void serve_memory() {
        auto &c = core;
        check_protocol(c.m_axi_rready && c.m_axi_bready);
        if (c.m_axi_rvalid) {
            reads.front().address += 8;
            if (!--reads.front().beats) reads.pop_front();
        }
        if (c.m_axi_bvalid) responses.pop_front();
        const uint64_t ar_payload = c.m_axi_araddr * 256ull + c.m_axi_arlen;
        if (check_handshake(ar, c.m_axi_arvalid, c.m_axi_arready, ar_payload))
            reads.push_back(
                make_burst(c.m_axi_araddr, c.m_axi_arlen, c.m_axi_arsize, c.m_axi_arburst));
        const uint64_t aw_payload = c.m_axi_awaddr;
        if (check_handshake(aw, c.m_axi_awvalid, c.m_axi_awready, aw_payload))
            writes.push_back(
                make_burst(c.m_axi_awaddr, c.m_axi_awlen, c.m_axi_awsize, c.m_axi_awburst));
        if (check_handshake(w, c.m_axi_wvalid, c.m_axi_wready, c.m_axi_wdata)) {
            check_protocol(c.m_axi_wstrb == 0xFF);
            beats.push_back({c.m_axi_wdata, c.m_axi_wlast != 0});
        }
        if (writes.empty() || beats.empty()) return;
        Burst &write = writes.front();
        std::memcpy(memory + write.address, &beats.front().data, 8);
        write.address += 8;
        check_protocol(beats.front().is_last == (--write.beats == 0));
        beats.pop_front();
        if (write.beats) return;
        writes.pop_front();
        responses.push_back(cycle_count + conditions->latency);
    }

    // A missing response counts as a violation after 100 cycles, so that the test cannot hang.
    void advance_until(const CData &signal) {
        for (int cycles = 0; !signal && cycles < 100; ++cycles) advance_cycle();
        check_protocol(signal);
        advance_cycle();
    }
};

extern "C" {

Testbench *open_testbench(uint8_t *memory, uint32_t size, uint32_t base,
                          MemoryConditions *conditions) {
    Testbench *testbench = new Testbench;
    testbench->memory = memory, testbench->size = size;
    testbench->base = base, testbench->conditions = conditions;
    testbench->core.aresetn = 0;
    for (int cycle = 0; cycle < 8; ++cycle) testbench->advance_cycle();
    testbench->core.aresetn = 1;
    return testbench;
}

void close_testbench(Testbench *testbench) { delete testbench; }

uint32_t read_register(Testbench *testbench, uint32_t offset) {
    auto &c = testbench->core;
    // The clock advances only during register accesses, so each poll simulates a delay.
    for (int cycle = 0; cycle < 200; ++cycle) testbench->advance_cycle();
    c.s_axi_araddr = offset, c.s_axi_arvalid = 1, c.s_axi_rready = 0;
    testbench->advance_until(c.s_axi_arready);
    c.s_axi_araddr = 0, c.s_axi_arvalid = 0;
    testbench->advance_cycle();
    const uint32_t value = c.s_axi_rdata;
    c.s_axi_rready = 1;
    testbench->advance_until(c.s_axi_rvalid);
    return value;
}

void write_register(Testbench *testbench, uint32_t offset, uint32_t value) {
    auto &c = testbench->core;
    c.s_axi_awaddr = offset, c.s_axi_wdata = value, c.s_axi_wstrb = 0xF;
    c.s_axi_awvalid = c.s_axi_wvalid = c.s_axi_bready = 1;
    testbench->advance_until(c.s_axi_awready);
    c.s_axi_awvalid = c.s_axi_wvalid = 0;
    testbench->advance_until(c.s_axi_bvalid);
}
}
