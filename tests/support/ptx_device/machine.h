/* The decoded form of PTX, as assembler.py writes it. That file reads its numbers from the enums here. */
#include <stdint.h>

typedef uint64_t u64;
typedef int64_t i64;

enum Operation {
    MOV, SELP, CVT, SETP, PACK, ADD, SUB, MUL, MUL_HI, MUL_WIDE, MAD, MAD_HI, MAD_WIDE, DIV, REM, ABS, NEG,
    MIN, MAX, AND, OR, XOR, NOT, SHL, SHR, SHF_L, SHF_R, BFE, BFI, BFIND, BREV, POPC, CLZ, PRMT, EXTEND,
    CARRYING, COPYSIGN, FMA, RCP, SQRT, RSQRT, EX2, LG2, SIN, COS, TANH,
    FLOAT, LD, ST, ATOM, COPY, BRA, CALL, RET, EXIT, TRAP, FENCE, SLEEP, BARRIER, ACTIVEMASK, SHFL, VOTE, MATCH,
    EXCH, CAS
};
enum Kind { UNSIGNED, SIGNED, REAL };
enum Space { GENERIC, GLOBAL, LOCAL, SHARED, PARAMETERS };
enum Rounding { RN, RZ, RM, RP };
enum Flag { FTZ = 1, SAT = 2, WHOLE = 4, KEEPS_NAN = 8, CLAMP = 16, CARRY_IN = 32, CARRY_OUT = 64, COARSE = 128 };
enum Outcome { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum Collective { UP, DOWN, BFLY, IDX, ALL, ANY, UNI, BALLOT, SYNC };
enum Register { SINK, TID, NTID, CTAID, NCTAID, LANEID, LANEMASK_LT, CARRY, FIRST_FREE };
enum Count { INSTRUCTIONS, ATOMICS, BARRIERS, COUNTS };
/* A generic address has its space in the bits from here up, unless it is global. */
enum { SPACE_SHIFT = 60, WARP = 32 };

/* An operand is a register's number, or a negative index into the constants. `variant` depends on the
   operation: a space, a collective, the outcomes that a comparison accepts, or an operation within. */
typedef struct {
    int32_t operation, variant, space, kind, bits, source_kind, source_bits, rounding, flags;
    int32_t guard, is_negated, d, a, b, c, e, second, line;
    i64 offset;
} Instruction;

typedef struct {
    const Instruction *code;
    const u64 *constants_end;
    const char *parameters;
    /* The device's allocations, as sorted pairs of a start and an end. */
    const u64 *allocations;
    i64 code_size, entry, parameter_bytes, allocation_count, registers, local_bytes, shared_bytes;
    i64 blocks, threads, may_diverge, patience;
    u64 seed;
    i64 counts[COUNTS], longest;
    char error[256];
} Launch;
