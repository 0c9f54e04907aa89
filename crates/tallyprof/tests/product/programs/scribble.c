// Writes rubbish over the memory that it shares with the recorder, and carries on. The argument is a seed.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define KEEP __attribute__((noinline))

static uint64_t state;
static volatile int cells[64];

static uint64_t next(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 32;
}

static uint64_t rubbish(uint64_t old) {
    uint64_t kinds[] = {next(), next() % 300, -(next() % 300), old + 1, old ^ 1ull << next() % 64, 1ull << next() % 64, 0};
    return kinds[next() % 7];
}

KEEP int leaf(int n) { return cells[n] += n; }
KEEP int other(int n) { return cells[n] -= n; }

KEEP void work(void) {
    int (*volatile callees[])(int) = {leaf, other};
    for (int i = 0; i < 64; i++)
        free(malloc(callees[i % 2](i) & 255));
}

// Only the first pages in use: most of the mapping is holes.
static void scribble(uint64_t *start, uint64_t *end, unsigned one_in) {
    size_t pages = (end - start) / 512;
    unsigned char *used = calloc(pages, 1);
    mincore(start, pages * 4096, used);
    for (size_t page = 0, left = 64; page < pages && left; page++) {
        if (!(used[page] & 1))
            continue;
        left--;
        for (uint64_t *word = start + page * 512; word < start + (page + 1) * 512; word++)
            if (next() % one_in == 0)
                *word = rubbish(*word);
    }
}

int main(int argc, char **argv) {
    state = strtoull(argv[argc - 1], NULL, 10);
    work();
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned one_in = 1 << next() % 3 * 3;
    char line[512], access[5];
    void *start, *end;
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%p-%p %4s", &start, &end, access) == 3 && access[1] == 'w' && access[3] == 's') {
            dprintf(1, "scribbling\n");
            scribble(start, end, one_in);
        }
    work();
    return 0;
}
