// A timer's handler switches fibres, so signal frames are left in another order than they were made.
//@ self-counting
#include "case.h"
#include <ucontext.h>

static ucontext_t contexts[2];
static volatile int current, switches, done;
static volatile long entered[2];

KEEP long leaf(long x) { return x + 1; }
static long (*volatile pointer)(long) = leaf;

KEEP void preempt(int signal, siginfo_t *info, void *context) {
    if (done) return;
    switches++;
    current = !current;
    alarm_after(40);
    swapcontext(&contexts[!current], &contexts[current]);
}

KEEP void compute(int id) {
    set_blocked(SIG_UNBLOCK, SIGALRM);
    while (switches < 500) entered[id] = pointer(entered[id]);
    set_blocked(SIG_BLOCK, SIGALRM);
    // The first to finish lets the other finish too.
    if (!done++) swapcontext(&contexts[id], &contexts[!id]);
    else if (id == 1) setcontext(&contexts[0]);
}

int main(void) {
    set_blocked(SIG_BLOCK, SIGALRM);
    getcontext(&contexts[1]);
    contexts[1].uc_stack = (stack_t){.ss_sp = malloc(1 << 18), .ss_size = 1 << 18};
    makecontext(&contexts[1], (void (*)(void))compute, 1, 1);
    handle(SIGALRM, preempt, 0);
    alarm_after(40);
    compute(0);
    expect("calls leaf %ld\narc compute leaf %ld", entered[0] + entered[1], entered[0] + entered[1]);
}
