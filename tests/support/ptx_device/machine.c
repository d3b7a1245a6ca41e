/* Runs one launch of decoded PTX: blocks of warps of threads, interleaved in an order drawn from a seed.

   A few blocks are resident at once. In each round one warp is drawn, and each of its threads runs until it
   has made a drawn number of accesses or has to wait for others. In every other block that number is 1,
   so that lanes move in step. Every access is checked against the allocations and for alignment.
   Memory is sequentially consistent, which a device's is not. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

#include "arithmetic.h"

enum State { RUNNING, SLEEPING, WAITING, FINISHED };
/* A thread at `activemask` waits this many rounds for the rest of its warp to catch up. */
enum { RESIDENT = 3, PATIENCE_OF_A_WARP = 4000, POISON = 0xa5 };

typedef struct {
    u64 *registers;
    char *local, *shared;
    int pc, state, waited;
    i64 executed;
} Thread;

typedef struct {
    Thread *threads;
    char *shared;
    i64 living, at_barrier, is_in_step;
} Block;

typedef struct {
    Launch *launch;
    /* For each instruction, the allocation that it last touched. */
    int32_t *latest;
    jmp_buf escape;
} Machine;

#define VALUE(operand) (((operand) < 0 ? constants : registers)[operand])

static void fail(Machine *machine, const Thread *thread, const char *format, ...) {
    char *text = machine->launch->error;
    int used = sprintf(text, "%d block %d, thread %d: ", machine->launch->code[thread->pc].line,
                       (int)thread->registers[CTAID], (int)thread->registers[TID]);
    va_list values;
    va_start(values, format);
    vsnprintf(text + used, 200, format, values);
    va_end(values);
    longjmp(machine->escape, 1);
}

static uint32_t draw(Machine *machine) {
    machine->launch->seed = machine->launch->seed * 6364136223846793005ull + 1442695040888963407ull;
    return machine->launch->seed >> 33;
}

static inline int holds(const Launch *launch, int allocation, u64 address, u64 size) {
    return launch->allocations[2 * allocation] <= address && address + size <= launch->allocations[2 * allocation + 1];
}

static char *located(Machine *machine, Thread *thread, const Instruction *in, u64 address) {
    const Launch *launch = machine->launch;
    u64 size = in->bits / 8, space = in->space;
    if (address & ((in->second ? in->second : size) - 1)) fail(machine, thread, "misaligned address %#lx", address);
    if (space == GENERIC && address >> SPACE_SHIFT >= LOCAL && address >> SPACE_SHIFT <= PARAMETERS) {
        space = address >> SPACE_SHIFT;
        address -= space << SPACE_SHIFT;
    }
    if (space >= LOCAL) {
        u64 room = space == LOCAL ? launch->local_bytes : space == SHARED ? launch->shared_bytes : launch->parameter_bytes;
        if (address > room || address + size > room) fail(machine, thread, "%#lx is outside its space", address);
        return (space == LOCAL ? thread->local : space == SHARED ? thread->shared : (char *)launch->parameters) + address;
    }
    int32_t *latest = machine->latest + thread->pc;
    if (!holds(launch, *latest, address, size)) {
        int low = 0, high = launch->allocation_count;
        while (high - low > 1) *(launch->allocations[(low + high) / 2 * 2] <= address ? &low : &high) = (low + high) / 2;
        if (!holds(launch, *latest = low, address, size)) fail(machine, thread, "%#lx is not device memory", address);
    }
    return (char *)address;
}

static inline u64 load(const char *place, const Instruction *in) {
    u64 x = in->bits == 64 ? *(u64 *)place : in->bits == 32 ? *(uint32_t *)place
          : in->bits == 16 ? *(uint16_t *)place : *(uint8_t *)place;
    return narrow(x, in->kind, in->bits);
}

static inline void store(char *place, const Instruction *in, u64 x) {
    if (in->bits == 64) *(u64 *)place = x;
    else if (in->bits == 32) *(uint32_t *)place = x;
    else if (in->bits == 16) *(uint16_t *)place = x;
    else *place = x;
}

/* Until it has spent its turns on accesses and backward jumps, or cannot go on alone. */
static void advance(Machine *machine, Thread *thread, int turns) {
    const Instruction *code = machine->launch->code, *in = code + thread->pc;
    const u64 *constants = machine->launch->constants_end;
    u64 *registers = thread->registers;
    i64 executed = 0;
    for (thread->state = RUNNING; turns > 0; executed++, in++) {
        if (in->guard && (int)(registers[in->guard] & 1) == in->is_negated) continue;
        u64 a = VALUE(in->a), b = VALUE(in->b), *d = registers + in->d;
        char *place;
        switch (in->operation) {
        case MOV: *d = a; break;
        case ADD: *d = a + b; break;
        case SUB: *d = a - b; break;
        case MUL: *d = a * b; break;
        case MAD: *d = a * b + VALUE(in->c); break;
        case AND: *d = a & b; break;
        case OR: *d = a | b; break;
        case XOR: *d = a ^ b; break;
        case SELP: *d = VALUE(in->c) & 1 ? a : b; break;
        case SETP: *d = (outcome(in, a, b) & in->variant) != 0; break;
        case CVT: case FLOAT: *d = rounded(in, a, b, VALUE(in->c)); break;
        case LD: case ST: case ATOM:
            thread->pc = in - code;
            place = located(machine, thread, in, a + in->offset);
            turns -= in->space <= GLOBAL || in->space == SHARED;
            if (in->operation == ST) {
                store(place, in, b);
                break;
            }
            a = load(place, in);
            if (in->operation == ATOM) {
                machine->launch->counts[ATOMICS]++;
                store(place, in, in->kind == REAL ? real_result(in, a, b, 0)
                                                  : integer_result(in, in->variant, a, b, VALUE(in->c), 0, 0));
            }
            *d = a;
            break;
        case COPY: memcpy(thread->local + a, thread->local + b, in->offset); break;
        case CALL: *d = in - code; /* and on as a jump */
        case BRA: turns -= code + in->offset <= in, in = code + in->offset - 1; break;
        case RET: in = code + a; break;
        case FENCE: break;
        case SLEEP: thread->state = SLEEPING, turns = 0; break;
        case TRAP: thread->pc = in - code, fail(machine, thread, "trap");
        case EXIT: thread->state = FINISHED, turns = 0, in--; break;
        case BARRIER: case ACTIVEMASK: case SHFL: case VOTE: case MATCH:
            thread->state = WAITING, thread->waited = turns = 0, in--;
            break;
        default: *d = integer_result(in, in->operation, a, b, VALUE(in->c), VALUE(in->e), registers + CARRY);
        }
    }
    thread->pc = in - code;
    machine->launch->counts[INSTRUCTIONS] += executed;
    if ((thread->executed += executed) > machine->launch->longest) machine->launch->longest = thread->executed;
}

static u64 operand(Machine *machine, const Thread *thread, int number) {
    return (number < 0 ? machine->launch->constants_end : thread->registers)[number];
}

static const Instruction *next_of(Machine *machine, const Thread *thread) { return machine->launch->code + thread->pc; }

#define EACH(lane, mask) for (uint32_t rest = (mask), lane; rest && (lane = __builtin_ctz(rest), 1); rest &= rest - 1)

static u64 shuffled(Machine *machine, Thread *warp, uint32_t members, int lane) {
    const Instruction *in = next_of(machine, warp + lane);
    int b = operand(machine, warp + lane, in->b) & 31, c = operand(machine, warp + lane, in->c);
    int segment = c >> 8 & 31, last = (lane & segment) | (c & 31 & ~segment), mode = in->variant;
    int source = mode == UP ? lane - b : mode == DOWN ? lane + b : mode == BFLY ? lane ^ b : (lane & segment) | (b & ~segment);
    int is_inside = mode == UP ? source >= last : source <= last;
    source = is_inside ? source : lane;
    if (!(members >> source & 1)) fail(machine, warp + lane, "shuffle from lane %d, which takes no part", source);
    warp[lane].registers[in->second] = is_inside;
    return operand(machine, warp + source, next_of(machine, warp + source)->a);
}

static u64 polled(Machine *machine, Thread *warp, uint32_t members, int lane) {
    const Instruction *in = next_of(machine, warp + lane);
    u64 sought = in->operation == MATCH ? narrow(operand(machine, warp + lane, in->a), UNSIGNED, in->bits) : 1;
    uint32_t agreeing = 0;
    EACH(other, members) {
        u64 value = operand(machine, warp + other, next_of(machine, warp + other)->a);
        agreeing |= (uint32_t)(narrow(value, UNSIGNED, in->operation == MATCH ? in->bits : 1) == sought) << other;
    }
    if (in->operation == MATCH) return in->variant == ANY || agreeing == members ? agreeing : 0;
    return in->variant == BALLOT ? agreeing : in->variant == ANY ? agreeing != 0
         : agreeing == members || (in->variant == UNI && agreeing == 0);
}

/* The lanes that go on with this one, or 0 while some are still to come. */
static uint32_t company(Machine *machine, Thread *warp, int width, int lane) {
    const Instruction *in = next_of(machine, warp + lane);
    uint32_t members = 0, mask = operand(machine, warp + lane, in->e), straying = 0;
    if (in->operation == ACTIVEMASK) {
        for (int other = 0; other < width; other++) {
            members |= (uint32_t)(warp[other].state == WAITING && warp[other].pc == warp[lane].pc) << other;
            straying |= warp[other].state == RUNNING;
        }
        if (machine->launch->may_diverge && draw(machine) % 4 == 0) return members & (draw(machine) * 2 | 1u << lane);
        return straying && warp[lane].waited++ < PATIENCE_OF_A_WARP ? 0 : members;
    }
    if (!(mask >> lane & 1)) fail(machine, warp + lane, "it is not in its own member mask %#x", mask);
    EACH(other, mask) {
        if ((int)other >= width || warp[other].state == FINISHED) continue;
        const Instruction *its = next_of(machine, warp + other);
        if (warp[other].state != WAITING || its->operation != in->operation || its->variant != in->variant) return 0;
        if ((uint32_t)operand(machine, warp + other, its->e) != mask) return 0;
        members |= 1u << other;
    }
    return members;
}

static int meet_in_warp(Machine *machine, Thread *warp, int width) {
    int has_met = 0;
    for (int lane = 0; lane < width; lane++) {
        int operation = next_of(machine, warp + lane)->operation;
        uint32_t members = warp[lane].state == WAITING && operation != BARRIER ? company(machine, warp, width, lane) : 0;
        u64 results[WARP];
        EACH(each, members) results[each] = operation == ACTIVEMASK ? members
                                          : (operation == SHFL ? shuffled : polled)(machine, warp, members, each);
        EACH(each, members) {
            warp[each].registers[next_of(machine, warp + each)->d] = results[each];
            warp[each].pc++, warp[each].state = RUNNING, has_met = 1;
        }
    }
    return has_met;
}

static void meet_at_barrier(Machine *machine, Block *block) {
    int pc = -1;
    for (Thread *thread = block->threads; thread < block->threads + machine->launch->threads; thread++) {
        if (thread->state == FINISHED) continue;
        if (pc >= 0 && thread->pc != pc) fail(machine, thread, "the threads of a block wait at different barriers");
        pc = thread->pc++, thread->state = RUNNING;
    }
    block->at_barrier = 0;
    machine->launch->counts[BARRIERS]++;
}

/* One round. Returns whether anything moved. */
static int run_warp(Machine *machine, Block *block, int number) {
    Thread *warp = block->threads + number * WARP;
    int left = machine->launch->threads - number * WARP, width = left < WARP ? left : WARP, has_moved = 0, waiting = 0;
    int first = draw(machine), step = draw(machine) | 1, turns = block->is_in_step ? 1 : 1 << draw(machine) % 10;
    for (unsigned k = 0; k < WARP; k++) {
        Thread *thread = warp + (first + k * step) % WARP;
        if (thread >= warp + width) continue;
        if (thread->state <= SLEEPING) {
            advance(machine, thread, turns);
            block->living -= thread->state == FINISHED;
            block->at_barrier += thread->state == WAITING && next_of(machine, thread)->operation == BARRIER;
            has_moved = 1;
        }
        waiting |= thread->state == WAITING;
    }
    has_moved |= waiting && meet_in_warp(machine, warp, width);
    if (block->living && block->at_barrier == block->living) meet_at_barrier(machine, block);
    return has_moved;
}

static void start_block(const Launch *launch, Block *block, i64 number) {
    memset(block->shared, POISON, launch->shared_bytes);
    block->living = launch->threads;
    for (int k = 0; k < launch->threads; k++) {
        Thread *thread = block->threads + k;
        u64 *registers = thread->registers;
        registers[TID] = k, registers[NTID] = launch->threads, registers[CTAID] = number, registers[NCTAID] = launch->blocks;
        registers[LANEID] = k % WARP, registers[LANEMASK_LT] = (1u << k % WARP) - 1;
        thread->pc = launch->entry, thread->state = RUNNING, thread->shared = block->shared, thread->executed = 0;
    }
}

static void run_grid(Machine *machine, Block *blocks, int resident) {
    Launch *launch = machine->launch;
    int warps = (launch->threads + WARP - 1) / WARP;
    i64 started = 0, finished = 0, first = draw(machine), idle = 0;
    i64 direction = draw(machine) % 2 ? 1 : launch->blocks - 1;
    while (finished < launch->blocks) {
        Block *block = blocks + draw(machine) % resident;
        if (!block->living && started == launch->blocks) continue;
        if (!block->living) {
            block->is_in_step = started % 2 == 0 && launch->threads > 1;
            start_block(launch, block, (first + direction * started++) % launch->blocks);
        }
        idle = run_warp(machine, block, draw(machine) % warps) ? 0 : idle + 1;
        finished += !block->living;
        if (block->living && (idle > 10000 || launch->counts[INSTRUCTIONS] > launch->patience)) {
            Thread *thread = block->threads;
            while (thread->state == FINISHED) thread++;
            fail(machine, thread, idle > 10000 ? "deadlock: it waits for threads that never come" : "it has not ended");
        }
    }
}

/* Returns whether it failed. `error` then has the line and the cause. */
int run(Launch *launch) {
    int resident = launch->blocks < RESIDENT ? launch->blocks : RESIDENT, count = resident * launch->threads;
    size_t each = (8 * launch->registers + launch->local_bytes + 15) / 16 * 16;
    char *private = memset(malloc(count * each), POISON, count * each), *shared = malloc(resident * launch->shared_bytes + 1);
    Thread *threads = calloc(count, sizeof(Thread));
    Machine machine = {launch, calloc(launch->code_size, sizeof(int32_t))};
    Block blocks[RESIDENT];
    for (int k = 0; k < count; k++) {
        threads[k].registers = (u64 *)(private + k * each);
        threads[k].local = (char *)(threads[k].registers + launch->registers);
    }
    for (int k = 0; k < resident; k++)
        blocks[k] = (Block){threads + k * launch->threads, shared + k * launch->shared_bytes};
    if (!setjmp(machine.escape)) run_grid(&machine, blocks, resident);
    free(private), free(shared), free(threads), free(machine.latest);
    return launch->error[0] != 0;
}
