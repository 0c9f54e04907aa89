#include "shared.h"
#include <stdlib.h>

__attribute__((cold)) void complain(long n);

static __attribute__((noinline)) long init(long n) {
    if (n == 54321) {
        complain(-n);
        abort();
    }
    return n * 3;
}

long second(struct point *p) {
    p->y = init(p->y);
    return norm(p);
}
