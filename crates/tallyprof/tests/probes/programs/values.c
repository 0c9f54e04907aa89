// The comment after "gdb:" lists what is printed at that line.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define KEEP __attribute__((noinline))

enum colour { RED, GREEN = 5, BLUE = -2 };
struct node {
    int key;
    const char *name;
    struct node *next;
    short grid[2][3];
    unsigned low : 3;
    int wide : 20;
    union { float ratio; uint32_t bits; };
    char tag[8];
};
struct pair { double x; long y; };
struct big { long a, b, c; };

long counter = -7;
static unsigned short table[5] = {1, 2, 3, 65535, 5};
__thread int depth = 11;
__thread double share;
volatile long sunk;

KEEP void sink(long value) { sunk += value; __asm__ volatile("" ::: "memory"); }

KEEP long scalars(int small, unsigned long large, double real, float single, bool truth, char letter, enum colour colour) {
    sink(small); // gdb: small, large, real, single, truth, letter, colour, small * 3 - 1, large / 10, real / 4 + small, -small < 2
    return small + large + real + single + truth + letter + colour;
}

KEEP int walk(struct node *node, int row) {
    int visited = 0;
    for (; node; node = node->next) {
        sink(node->key); // gdb: visited, node->key, node->name, node->grid[row][2], node->low, node->wide, node->ratio, node->name[1], node->next == 0
        visited += node->key + row;
    }
    return visited;
}

static inline __attribute__((always_inline)) long twice(long value) {
    sink(value); // gdb: value
    return value * 2;
}

KEEP long globals(int index) {
    static int calls;
    long local[3] = {index, counter, 9};
    calls++, depth += index, share = index / 4.0, counter *= 3, table[index]++;
    sink((long)local & 1); // gdb: calls, depth, share, counter, table[index], table[3], local[1], local[index]
    return twice(index) + twice(counter) + calls;
}

KEEP long forgets(long early, long late) {
    sink(early);
    sink(late); // gdb: early, late
    return late + 1;
}

KEEP struct pair make_pair(long y) { return (struct pair){y / 2.0, y}; }
KEEP struct big make_big(long a) { return (struct big){a, a + 1, a + 2}; }
KEEP float halve(float value) { return value / 2; }
KEEP long forwards(long value) { return forgets(value, 4); }

KEEP void drain(volatile int *left) {
    do
        sunk++;
    while (--*left);
}

int main(int argc, char **argv) {
    struct node last = {-3, "tail", NULL, {{1, 2, 3}, {4, 5, -6}}, 5, -70000, {0.1f}, "z"};
    struct node first = {40, "h\303\251ad", &last, {{7, 8, 9}, {10, 11, 12}}, 2, 12345, {2.5f}, "12345678"};
    volatile int left = 10;
    first.name = "head";
    long sum = scalars(-5 * argc, -1ul / argc, 0.25 * argc, 0.1f * argc, argc == 1, 'p' + argc, BLUE * argc);
    sum += scalars(argc, 77, -1e10, 3.0f, false, 'A', GREEN);
    sum += walk(&first, argc) + globals(argc) + globals(argc + 1) + forgets(123, argc) + forwards(argc + 8);
    drain(&left);
    printf("%ld %g %ld %g\n", sum, make_pair(argc + 2).x, make_big(argc + 6).c, halve(argc));
    return strlen(argv[0]) == 0;
}
