// The other half of store.c.
#include <stdlib.h>

static volatile long sink;

__attribute__((noipa)) static void setup(void) {
    for (int i = 0; i < 100; i++)
        sink += i;
}

long total(const long *items, int count) {
    long sum = 0;
    setup();
    for (int i = 0; i < count; i++)
        sum += items[i];
    return sum;
}

void release(void *block) {
    free(block);
}
