// Pending signals and the action for SIGTRAP outlast the recorder's requests and steps.
#include "case.h"
#include <dlfcn.h>

static volatile long ticks, sink;

KEEP int odd(int n) { return n & 1 ? n * 3 : n / 2; }
KEEP int even(int n) { return n + 1; }
KEEP void on_tick(int signal, siginfo_t *info, void *context) { ticks++, alarm_after(100); }

static void keep_pending(int signal, int is_for_process) {
    sigset_t all, only, pending, before;
    siginfo_t info;
    sigfillset(&all), sigemptyset(&only), sigaddset(&only, signal);
    sigprocmask(SIG_BLOCK, &all, &before);
    if (is_for_process) sigqueue(getpid(), signal, (union sigval){77});
    else pthread_sigqueue(pthread_self(), signal, (union sigval){77});
    CHECK(dlclose(dlopen("libdl.so.2", RTLD_NOW)) == 0);
    CHECK(sigtimedwait(&only, &info, &(struct timespec){0}) == signal && info.si_value.sival_int == 77);
    CHECK(sigpending(&pending) == 0 && sigisemptyset(&pending));
    sigprocmask(SIG_SETMASK, &before, NULL);
}

int main(void) {
    int (*volatile table[])(int) = {odd, even}, signals[] = {SIGCONT, SIGWINCH, SIGURG, SIGTSTP, SIGTRAP, SIGRTMIN};
    REPEAT(12) keep_pending(signals[pass / 2], pass % 2);

    signal(SIGTRAP, SIG_IGN);
    handle(SIGALRM, on_tick, 0);
    alarm_after(100);
    for (int turn = 0; ticks < 100; turn++) sink += table[turn & 1](turn);
    raise(SIGTRAP);
    CHECK(signal(SIGTRAP, SIG_DFL) == SIG_IGN);
}
