// Thread-local data, and a function that the loader chooses.
//@ calls bump 200 //@ calls chosen 200 //@ arc bump chosen 200 //@ calls resolve 1
//@ also gcc -O2 -fPIC -fcf-protection
#include "case.h"

_Thread_local long local = 5;
KEEP long chosen(long x) { return x + 2; }
KEEP void *resolve(void) { return chosen; }
long indirect(long) __attribute__((ifunc("resolve")));

KEEP void bump(void) { local = indirect(local); }

static void *run(void *unused) {
    REPEAT(100) bump();
    printf("%ld\n", local);
    return NULL;
}

int main(void) {
    pthread_t thread;
    run(NULL);
    pthread_create(&thread, NULL, run, NULL);
    pthread_join(thread, NULL);
}
