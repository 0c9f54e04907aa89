// All that a profile must describe: inlining, a switch, virtual calls, unrolled loops, exceptions and callbacks.
#include <stdio.h>
#include <stdlib.h>
#define KEEP __attribute__((noinline))

long other_file(long n), fall_through(int code);
static volatile long sink;

struct Step { virtual long apply(long) const = 0; };
struct Double : Step { long apply(long n) const override { return 2 * n; } };
struct Negate : Step { long apply(long n) const override { return -n; } };

// The other file has a function of this name too.
extern "C" { KEEP static long helper(long n) { return n % 5 ? n + sink : 0; } }

static inline long inner(long n) {
    if (n % 7 == 0)
        sink = sink + n;
    return n ^ 5;
}

static inline long outer(long n) { return n % 3 ? inner(n) : inner(n + 1) + helper(n); }

KEEP long dispatch(int code, long n) {
    switch (code) {
    case 0: sink = 1; return n + 1;
    case 1: sink = n; return n * 3;
    case 2: return outer(n);
    case 3: return other_file(n);
    case 4: sink = -n; return n / 9;
    default: if (n % 50 == 0) throw code;
    }
    return 0;
}

KEEP long sum(const int *values, int count) {
    long total = 0;
    for (int i = 0; i < count; i++)
        total += values[i] * 3;
    return total;
}

KEEP long apply(const Step *step, long n) { return step->apply(n) + 1; }
static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(int argc, char **argv) {
    static int values[1000];
    Double twice;
    Negate negate;
    const Step *volatile steps[] = {&twice, &twice, &twice, &negate};
    long total = 0, rounds = argc > 1 ? atol(argv[1]) : 6000;
    for (long n = 0; n < rounds; n++) {
        try {
            total += dispatch(n % 17 % 7, n);
        } catch (int code) {
            total -= code;
        }
        total += apply(steps[n % 4], n) + fall_through(0);
        values[n % 1000] = total % 97;
    }
    qsort(values, 1000, sizeof *values, compare);
    printf("%ld\n", total + sum(values, 997 + argc));
    return 0;
}
