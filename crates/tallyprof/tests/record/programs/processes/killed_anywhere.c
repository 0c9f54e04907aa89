// Threads that are killed in the middle of their work leave exact counts.
//@ status 137 //@ self-counting
#include "case.h"

static volatile long steps[2], halt, halted;
KEEP long inner(long x) { return x % 3 ? x + 1 : x / 3; }

KEEP void step(long id) {
    long x = steps[id];
    REPEAT(3) x = inner(x);
    steps[id]++;
    // They wait inside a loop, with no call to show where they are.
    if (halt) for (__sync_fetch_and_add(&halted, 1);;) BARRIER();
}

KEEP void *worker(void *id) {
    for (;;) step((long)id);
}

int main(void) {
    pthread_t thread;
    REPEAT(2) pthread_create(&thread, NULL, worker, (void *)pass);
    while (!steps[0] || !steps[1]) usleep(100);
    for (halt = 1; halted < 2;) usleep(100);
    long total = steps[0] + steps[1];
    expect("calls step %ld\narc worker step %ld\ncalls inner %ld\ncalls worker 2", total, total, 3 * total);
    raise(SIGKILL);
}
