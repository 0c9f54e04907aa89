// Threads end by themselves just as the process does, so that some skip their last stop.
#include "case.h"

static pthread_barrier_t all;

KEEP int step(int n) { return n % 3 ? n : 0; }

KEEP void *work(void *unused) {
    REPEAT(100) step(pass);
    pthread_barrier_wait(&all);
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&all, NULL, 17);
    REPEAT(16) pthread_create(&thread, NULL, work, NULL);
    pthread_barrier_wait(&all);
    _exit(0);
}
