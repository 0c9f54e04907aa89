// Recursion through a dispatcher, inlining, two threads and a child. </script><img src=x onerror="alert(1)">
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))

static volatile unsigned long sink;
static int rounds;

static inline __attribute__((always_inline)) void stir(int times) {
    for (int i = 0; i < times; i++)
        sink = sink * 31 + i;
}

APART void leaf(int n) {
    if (n % 4 == 0) // a quarter
        stir(9000);
    stir(3000);
}

APART void dispatch(void (*handler)(int), int n) {
    handler(n);
    sink++;
}

APART void inner(int n) {
    dispatch(leaf, n);
    stir(2000);
}

APART void outer(int n) {
    dispatch(inner, n);
    sink++;
}

APART void never_called(void) {
    puts("<b>never</b>");
}

// By the clock, so that a fast machine still gives samples.
APART void spin(void) {
    struct timespec used = {0};
    while (used.tv_sec == 0 && used.tv_nsec < 40000000) {
        stir(100000);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
}

APART void *helper(void *unused) {
    spin();
    return unused;
}

APART void in_child(void) {
    spin();
    exit(0);
}

int main(int argc, char **argv) {
    rounds = atoi(argv[1]);
    if (argc > 5)
        never_called();
    if (fork() == 0)
        in_child();
    wait(NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, helper, NULL);
    for (int n = 0; n < rounds; n++)
        dispatch(outer, n);
    pthread_join(thread, NULL);
}
