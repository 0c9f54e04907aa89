// Handlers see only the program's own signals, on its own signal stack, with addresses in its own code.
//@ calls on_signal 35 //@ calls spin 2
#include "case.h"
#include <ucontext.h>

extern char __executable_start[], etext[];
static volatile int seen[NSIG];

KEEP void on_signal(int signal, siginfo_t *info, void *context) {
    stack_t stack;
    sigaltstack(NULL, &stack);
    CHECK(stack.ss_flags == SS_ONSTACK);
    char *address = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    if (signal != SIGSEGV) CHECK(address >= __executable_start && address < etext);
    seen[signal]++;
}

// The timer is set by a system call of its own, so that the signal cannot strike in the C library.
KEEP void spin(int timer, int signal) {
    for (int wanted = 1; wanted <= 10; wanted++) {
        struct itimerval once = {{0, 0}, {0, 300}};
        long number = 38;
        __asm__ volatile("syscall" : "+a"(number) : "D"(timer), "S"(&once), "d"(0) : "rcx", "r11", "memory");
        while (seen[signal] < wanted) {}
    }
}

int main(void) {
    use_signal_stack();
    for (int signal = 1; signal < 32; signal++)
        if (signal != SIGKILL && signal != SIGSTOP) handle(signal, on_signal, SA_ONSTACK);
    spin(ITIMER_PROF, SIGPROF);
    spin(ITIMER_REAL, SIGALRM);
    REPEAT(10) __asm__ volatile("int3");
    REPEAT(5) raise(SIGSEGV);
    REPEAT(NSIG) if (seen[pass]) printf("%ld: %d\n", pass, seen[pass]);
}
