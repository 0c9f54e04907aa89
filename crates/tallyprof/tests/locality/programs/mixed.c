/* Phases that differ: sorting, a hash table, a tree, block copies and text. Usage: mixed SCALE */
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned state = 1;
static unsigned next(void) { return (state = state * 1664525 + 1013904223) >> 8; }
static int by_value(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(int argc, char **argv) {
    int count = 20000 * atoi(argv[1]), *keys = malloc(count * sizeof *keys);
    long *table = calloc(count * 4, sizeof *table), sum = 0;
    void *tree = NULL;
    for (int i = 0; i < count; i++) keys[i] = next();
    for (int i = 0; i < count; i++) tsearch(&keys[i], &tree, by_value);
    for (int i = 0; i < count * 20; i++) table[next() % (count * 4)] += i;
    qsort(keys, count, sizeof *keys, by_value);
    for (int i = 0; i < count / 20; i++) {
        /* It aligns the stack, whose place within a line moves the misses in 4 KiB by 2%. */
        _Alignas(64) char text[64];
        memmove(table + next() % count, table + count * 2 + next() % count, 8 * (next() % 200));
        sum += snprintf(text, sizeof text, "%ld %d", table[i], keys[i]);
    }
    printf("%ld\n", sum);
}
