#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

static volatile int cells[100];

KEEP void *pool_get(size_t size) { return malloc(size); }

KEEP int leaf(int n) { return cells[n] += n; }

KEEP int work(void) {
    int sum = 0;
    for (int i = 0; i < 100; i++)
        sum += leaf(i);
    free(pool_get(sum));
    return sum;
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    printf("%d\n", work());
    fflush(stdout);
    if (strcmp(mode, "wait") == 0)
        pause();
    if (strcmp(mode, "spin") == 0)
        for (unsigned long i = 0, x = 1; i < 20000000; i++)
            __asm__ volatile("imul %0, %0; imul %0, %0" : "+r"(x));
    return 0;
}
