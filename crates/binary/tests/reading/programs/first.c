#include "shared.h"
#include <stdio.h>
#include <stdlib.h>

long second(struct point *p);

__attribute__((noinline, cold)) void complain(long n) { fprintf(stderr, "%ld\n", n); }

static __attribute__((noinline)) long init(long n) {
    if (n == 12345) {
        complain(n);
        abort();
    }
    return n + 1;
}

long unused(long n) { return square(n) * 77; }

int main(int argc, char **argv) {
    struct point p = {argc, init(argc), 0, argv[0], 0};
    for (long i = 0; i < 100 * argc; i++)
        p.x += norm(&p) % 7;
    printf("%ld\n", second(&p));
    return 0;
}
