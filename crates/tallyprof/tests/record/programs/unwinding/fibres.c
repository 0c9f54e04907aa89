// Fibres on 16 KB stacks, of which one is resumed on another thread.
//@ calls fibre 4 //@ calls step 4000 //@ arc fibre step 4000 //@ calls resume 4004 //@ calls finished 4
#include "case.h"
#include <ucontext.h>

enum { STACK = 16384 };
static ucontext_t scheduler, fibres[4];
static struct { char guard[256], stack[STACK]; } stacks[4];
static long sum;

KEEP void step(int id) { sum += id; }
KEEP void finished(void) {}

KEEP void fibre(int id) {
    REPEAT(1000) {
        step(id); //@[O0] line 4000
        swapcontext(&fibres[id], &scheduler);
    }
    finished();
}

KEEP void resume(int id) { swapcontext(&scheduler, &fibres[id]); }

static void *elsewhere(void *unused) {
    REPEAT(501) resume(0);
    return NULL;
}

int main(void) {
    for (int id = 0; id < 4; id++) {
        getcontext(&fibres[id]);
        fibres[id].uc_stack = (stack_t){.ss_sp = stacks[id].stack, .ss_size = STACK};
        fibres[id].uc_link = &scheduler;
        makecontext(&fibres[id], (void (*)(void))fibre, 1, id);
    }
    REPEAT(1001) for (int id = pass >= 500; id < 4; id++) resume(id);
    pthread_t thread;
    pthread_create(&thread, NULL, elsewhere, NULL);
    pthread_join(thread, NULL);
    for (int id = 0; id < 4; id++) REPEAT(256) CHECK(stacks[id].guard[pass] == 0);
    printf("%ld\n", sum);
}
