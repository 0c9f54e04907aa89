// Threads recurse, take timer signals, spawn programs and start threads, while the first does what the argument names.
#include "case.h"
#include <dlfcn.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#ifdef LIBRARY
#define TEN(code) code code code code code code code code code code
static volatile int sink;
// Ten thousand counters: more than a thread has room for at first.
int branches(int n) {
    TEN(TEN(TEN(TEN(if (n & 1) sink++;))))
    return n;
}
#else
extern char **environ;
static volatile int is_done;
static long rounds;

KEEP long fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
KEEP int once_a_round(int n) { return n % 3 ? n : 0; }
KEEP void *nothing(void *unused) { return NULL; }
KEEP void on_tick(int signal, siginfo_t *info, void *context) { CHECK(fib(5) == 5), alarm_after(2000); }

KEEP void *work(void *kind) {
    int (*volatile indirect)(int) = once_a_round;
    for (pthread_t thread; !is_done; __atomic_fetch_add(&rounds, 1, __ATOMIC_RELAXED)) {
        pid_t child;
        CHECK(indirect(1) == 1 && fib(12) == 144);
        if ((long)kind == 0) CHECK(posix_spawn(&child, "/nonexistent", NULL, NULL, environ, environ) == ENOENT);
        if ((long)kind == 1) CHECK(status_of((child = fork()) ? child : (_exit(fib(10)), 0)) == 55);
        if ((long)kind == 2) CHECK(!pthread_create(&thread, NULL, nothing, NULL) && !pthread_join(thread, NULL));
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[5];
    handle(SIGALRM, on_tick, SA_RESTART);
    alarm_after(2000);
    REPEAT(5) pthread_create(&threads[pass], NULL, work, (void *)pass);
    set_blocked(SIG_BLOCK, SIGALRM);
    usleep(30000);
    if (!strcmp(argv[1], "protect")) CHECK(mprotect((void *)((long)fib & -4096), 4096, 7) == 0);
    if (!strcmp(argv[1], "lock")) mlockall(MCL_CURRENT | MCL_ONFAULT);
    if (!strcmp(argv[1], "untraced")) CHECK(status_of(syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0) ?: (_exit(0), 0)) == 0);
    if (!strcmp(argv[1], "load")) CHECK(((int (*)(int))dlsym(dlopen("./large.so", RTLD_NOW), "branches"))(3) == 3);
    usleep(30000);
    is_done = 1;
    REPEAT(5) pthread_join(threads[pass], NULL);
    printf("%ld\n", rounds);
}
#endif
