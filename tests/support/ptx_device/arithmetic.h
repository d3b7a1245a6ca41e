/* The instructions that only turn registers into a register, after NVIDIA's PTX ISA manual.

   A register may hold anything above the width that it was written with, so every reader narrows it. */
#include <fenv.h>
#include <math.h>
#include <string.h>

static inline u64 narrow(u64 x, int kind, int bits) {
    int spare = 64 - bits;
    return kind == SIGNED ? (u64)((i64)(x << spare) >> spare) : x << spare >> spare;
}

static inline double real_of(u64 x, int bits, int flags) {
    union { u64 x; double d; float f; uint16_t h; } as = {x};
    if (bits == 64) return as.d;
    if (bits == 32) return flags & FTZ && fabsf(as.f) < 0x1p-126f ? copysignf(0, as.f) : as.f;
    int exponent = as.h >> 10 & 31, fraction = as.h & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                 : ldexp(fraction + (exponent ? 1024 : 0), (exponent ? exponent : 1) - 25);
    return as.h >> 15 ? -size : size;
}

static u64 half_of(double x) {
    u64 sign = signbit(x) ? 0x8000 : 0;
    if (isnan(x)) return 0x7fff;
    if (fabs(x) >= 65536) return sign | 0x7c00;
    int exponent = fabs(x) < 0x1p-14 ? -14 : ilogb(x);
    return sign | (((exponent + 14) << 10) + (u64)fabs(nearbyint(ldexp(x, 10 - exponent))));
}

/* A double has over twice a float's digits, so rounding a basic operation to one and then the other is exact. */
static inline u64 bits_of(double x, int bits, int flags) {
    union { u64 x; double d; float f; } as = {0};
    if (flags & SAT) x = x > 0 ? fmin(x, 1) : 0;
    if (bits == 16) return half_of(x);
    if (bits == 64) as.d = x;
    else if (as.f = x, flags & FTZ && fabsf(as.f) < 0x1p-126f) as.f = copysignf(0, as.f);
    /* The approximate reciprocals of a double have only its upper word. */
    return flags & COARSE ? as.x >> 32 << 32 : as.x;
}

static const int ROUNDINGS[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};

static double extreme(const Instruction *in, double a, double b) {
    if (isnan(a) || isnan(b)) return in->flags & KEEPS_NAN ? NAN : isnan(a) ? b : a;
    int a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == (in->variant == MIN) ? a : b;
}

static __attribute__((noinline)) u64 real_result(const Instruction *in, u64 x, u64 y, u64 z) {
    int bits = in->bits, flags = in->flags;
    double a = real_of(x, bits, flags), b = real_of(y, bits, flags), result = 0;
    switch (in->variant) {
    case ADD: result = a + b; break;
    case SUB: result = a - b; break;
    case MUL: result = a * b; break;
    case DIV: result = a / b; break;
    case FMA: result = bits == 32 ? fmaf(a, b, real_of(z, 32, flags)) : fma(a, b, real_of(z, bits, flags)); break;
    case MIN: case MAX: result = extreme(in, a, b); break;
    case ABS: result = fabs(a); break;
    case NEG: result = -a; break;
    case COPYSIGN: result = copysign(b, a); break;
    case RCP: result = 1 / a; break;
    case SQRT: result = sqrt(a); break;
    case RSQRT: result = 1 / sqrt(a); break;
    case EX2: result = exp2(a); break;
    case LG2: result = log2(a); break;
    case SIN: result = sin(a); break;
    case COS: result = cos(a); break;
    case TANH: result = tanh(a); break;
    }
    return bits_of(result, bits, flags);
}

static __attribute__((noinline)) u64 converted(const Instruction *in, u64 x) {
    int is_signed = in->kind == SIGNED, bits = in->bits;
    long double value;
    if (in->source_kind == REAL) {
        value = real_of(x, in->source_bits, in->flags);
        if (in->flags & WHOLE) value = nearbyint(value);
    } else {
        x = narrow(x, in->source_kind, in->source_bits);
        if (in->kind != REAL && !(in->flags & SAT)) return narrow(x, in->kind, bits);
        value = in->source_kind == SIGNED ? (long double)(i64)x : (long double)x;
    }
    if (in->kind == REAL) return bits_of(bits == 32 ? (float)value : (double)value, bits, in->flags);
    u64 most = ~0ull >> (64 - bits + is_signed), least = is_signed ? ~most : 0;
    if (isnan(value)) return bits == 64 || in->source_bits == 64 ? 1ull << (bits - 1) : 0;
    return value >= most ? most : value <= (i64)least ? least : is_signed ? (u64)(i64)value : (u64)value;
}

static inline u64 rounded(const Instruction *in, u64 a, u64 b, u64 c) {
    if (in->rounding != RN) fesetround(ROUNDINGS[in->rounding]);
    u64 result = in->operation == CVT ? converted(in, a) : real_result(in, a, b, c);
    if (in->rounding != RN) fesetround(FE_TONEAREST);
    return result;
}

static inline int outcome(const Instruction *in, u64 x, u64 y) {
    if (in->kind == REAL) {
        double a = real_of(x, in->bits, in->flags), b = real_of(y, in->bits, in->flags);
        return a < b ? LESS : a == b ? EQUAL : a > b ? GREATER : UNORDERED;
    }
    x = narrow(x, in->kind, in->bits), y = narrow(y, in->kind, in->bits);
    return x == y ? EQUAL : (in->kind == SIGNED ? (i64)x < (i64)y : x < y) ? LESS : GREATER;
}

static u64 high_product(const Instruction *in, u64 a, u64 b) {
    return in->kind == SIGNED ? (__int128)(i64)a * (i64)b >> in->bits : (unsigned __int128)a * b >> in->bits;
}

static u64 carrying(const Instruction *in, u64 a, u64 b, u64 c, u64 *carry) {
    if (in->variant == MAD || in->variant == MAD_HI) a = in->variant == MAD ? a * b : high_product(in, a, b), b = c;
    unsigned __int128 x = narrow(a, UNSIGNED, in->bits), y = narrow(b, UNSIGNED, in->bits);
    y += in->flags & CARRY_IN ? *carry : 0;
    x = in->variant == SUB ? x - y : x + y;
    if (in->flags & CARRY_OUT) *carry = x >> in->bits & 1;
    return x;
}

static u64 extracted(const Instruction *in, u64 a, int start, int length) {
    if (length == 0) return 0;
    a = start < in->bits ? (in->kind == SIGNED ? (u64)((i64)a >> start) : a >> start)
                         : -(u64)(in->kind == SIGNED && (i64)a < 0);
    return narrow(a, in->kind, length < 64 ? length : 64);
}

static u64 permuted(u64 bytes, u64 selectors) {
    u64 result = 0;
    for (int k = 0; k < 4; k++) {
        int selector = selectors >> 4 * k & 15, byte = bytes >> 8 * (selector & 7) & 255;
        result |= (u64)(selector & 8 ? (byte & 128 ? 255 : 0) : byte) << 8 * k;
    }
    return result;
}

static u64 integer_result(const Instruction *in, int operation, u64 x, u64 y, u64 c, u64 e, u64 *carry) {
    int bits = in->bits, is_signed = in->kind == SIGNED;
    u64 a = narrow(x, in->kind, bits), b = narrow(y, in->kind, bits), mask = 0;
    uint32_t shift = y, funnel = in->flags & CLAMP ? ((uint32_t)c < 32 ? (uint32_t)c : 32) : c & 31;
    switch (operation) {
    case ADD: return a + b;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case EXCH: return b;
    case CAS: return a == b ? c : a;
    case MUL_WIDE: return a * b;
    case MAD_WIDE: return a * b + c;
    case MUL_HI: return high_product(in, a, b);
    case MAD_HI: return high_product(in, a, b) + c;
    case DIV: return b == 0 ? ~0ull : !is_signed ? a / b : b == ~0ull ? -a : (u64)((i64)a / (i64)b);
    case REM: return b == 0 ? ~0ull : !is_signed ? a % b : b == ~0ull ? 0 : (u64)((i64)a % (i64)b);
    case ABS: return (i64)a < 0 ? -a : a;
    case NEG: return -a;
    case NOT: return ~a;
    case MIN: return outcome(in, a, b) == LESS ? a : b;
    case MAX: return outcome(in, a, b) == LESS ? b : a;
    case SHL: return shift < 64 ? a << shift : 0;
    case SHR: return is_signed ? (u64)((i64)a >> (shift < 64 ? shift : 63)) : shift < 64 ? a >> shift : 0;
    case SHF_L: return (b << 32 | a) << funnel >> 32;
    case SHF_R: return (b << 32 | a) >> funnel;
    case BFE: return extracted(in, a, y & 255, c & 255);
    case BFI:
        mask = (c & 255) >= 64 ? 0 : ((e & 255) >= 64 ? ~0ull : (1ull << (e & 255)) - 1) << (c & 255);
        return (b & ~mask) | (a << (c & 63) & mask);
    case BFIND:
        a = is_signed && (i64)a < 0 ? ~a : a;
        return a == 0 ? ~0ull : in->variant ? __builtin_clzll(a) - (64 - bits) : 63 - __builtin_clzll(a);
    case BREV:
        for (int k = 0; k < bits; k++) mask = mask << 1 | (a >> k & 1);
        return mask;
    case POPC: return __builtin_popcountll(a);
    case CLZ: return a ? __builtin_clzll(a) - (64 - bits) : bits;
    case PRMT: return permuted(b << 32 | a, c);
    case PACK: return a | b << bits | (bits < 32 ? narrow(c, UNSIGNED, bits) << 2 * bits | e << 3 * bits : 0);
    case EXTEND:
        shift = in->flags & CLAMP ? (shift < 32 ? shift : 32) : shift & 31;
        return shift ? narrow(a, in->kind, shift) : 0;
    case CARRYING: return carrying(in, a, b, c, carry);
    }
    __builtin_trap();
}
