// Loops with poor locality, and allocations of which some leak.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))

enum { ROWS = 2048, N = 64 };

APART void columns(double *a, const double *b) {
    for (int j = 0; j < N; j++) // carries the reuse
        for (int i = 0; i < ROWS; i++)
            a[i * N + j] += b[i * N + j]; // uses and reuses
}

APART void *matrix(void) {
    return memset(malloc(ROWS * N * sizeof(double)), 0, ROWS * N * sizeof(double));
}

APART size_t label(const char *text, unsigned long key, int size) {
    char *copy = malloc(size + 32); // leaks
    return sprintf(copy, "%.20s%d", text, (int)(key & 1));
}

int main(void) {
    size_t length = 0;
    for (int size = 0; size < 100; size++)
        length += label(size % 4 ? "<img src=x>" : "plain", 18446744073709551615UL, size);
    double *a = matrix(), *b = matrix();
    columns(a, b);
    free(a);
    free(b);
    return length == 0;
}
