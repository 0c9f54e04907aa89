// With shelf.c: namesakes, a clone, inlined code, code that never runs, two loops to fuse, and a double free.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))

enum { ITEMS = 40000 };

long total(const long *items, int count);
void release(void *block);

static volatile long sink;

static inline __attribute__((always_inline)) void churn(int times) {
    for (int i = 0; i < times; i++)
        sink = sink * 31 + i;
}

APART static void setup(int rounds) {
    for (int i = 0; i < rounds * 1500; i++)
        sink ^= i;
}

__attribute__((noinline)) static long scaled(long value, int factor) {
    for (int i = 0; i < 3; i++)
        sink += value * factor;
    return sink;
}

APART void fill(long *items, int count) {
    for (int i = 0; i < count; i++)
        items[i] = i + sink;
}

APART void unused_report(void) {
    puts("never");
}

APART char *name_of(int number) {
    char *padding = malloc(8);
    char *name = malloc(64);
    churn(3000);
    release(padding);
    memset(name, 'a', number % 60);
    name[number % 60] = 0;
    return name;
}

APART void unused_audit(void) {
    puts("nor this");
}

int main(int argc, char **argv) {
    int rounds = atoi(argv[1]);
    long *items = malloc(ITEMS * sizeof *items);
    setup(rounds);
    fill(items, ITEMS);
    sink = total(items, ITEMS);
    for (int round = 0; round < rounds; round++)
        sink = scaled(round, 7) + strlen(name_of(round));
    release(items);
    long *twice = malloc(32);
    release(twice);
    twice[1] = 0; // The C library would know the block by this word, and abort.
    release(twice);
}
