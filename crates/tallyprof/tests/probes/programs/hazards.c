// Each scene is chosen by the first argument.
#define _GNU_SOURCE
#include <fenv.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

struct node { long key; const char *name; };
static volatile long faults, ticks;
static __thread long own;

KEEP void look(struct node *node, const char *text) { __asm__ volatile("" ::"r"(node), "r"(text) : "memory"); }
KEEP void divide(long top, long bottom, double real) { __asm__ volatile("" ::"r"(top), "r"(bottom), "x"(real)); }
KEEP long step(long i) { return own += i % 7; }
KEEP void later(void) { sched_yield(); }

static void on_fault(int signal) { faults++; }
static void on_tick(int signal) { ticks++, step(-1); }

static void look_everywhere(void) {
    static char *pages;
    if (!pages) {
        pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(pages + 4096, 4096, PROT_NONE);
        strcpy(pages + 4092, "end");
    }
    look(&(struct node){7, "seven"}, pages + 4092);
    look(NULL, NULL);
    look((void *)0xdeadbeefdeadbeef, (void *)-1);
    look((void *)(pages + 4096), pages + 4096);
}

static void report_signals(void) {
    struct sigaction action;
    sigset_t mask;
    sigaction(SIGSEGV, NULL, &action), sigprocmask(SIG_BLOCK, NULL, &mask);
    printf("faults %ld handled %d blocked %d\n", faults, action.sa_handler == on_fault, sigismember(&mask, SIGSEGV));
}

static void block_faults(void) {
    sigset_t mask;
    sigemptyset(&mask), sigaddset(&mask, SIGSEGV), sigaddset(&mask, SIGBUS), sigprocmask(SIG_BLOCK, &mask, NULL);
}

static void *count(void *steps) {
    for (long i = 0; i < (long)steps; i++) step(i);
    return (void *)own;
}

int main(int argc, char **argv) {
    const char *scene = argv[1];
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGSEGV, on_fault);
    if (!strcmp(scene, "pointers")) {
        look_everywhere(), block_faults(), look_everywhere(), report_signals();
    } else if (!strcmp(scene, "orphan")) {
        pid_t recorder = getppid();
        block_faults(), puts("ready");
        while (getppid() == recorder) look_everywhere(), usleep(1000);
        for (int round = 0; round < 1000; round++) look_everywhere();
        report_signals();
    } else if (!strcmp(scene, "arithmetic")) {
        feclearexcept(FE_ALL_EXCEPT), feenableexcept(FE_ALL_EXCEPT);
        divide(7, 0, 0.0), divide(LONG_MIN, -1, 1e308), divide(-7, 2, 3.0);
        printf("flags %d\n", fetestexcept(FE_ALL_EXCEPT));
    } else if (!strcmp(scene, "threads")) {
        pthread_t threads[4];
        for (int wave = 0; wave < 2; wave++) {
            for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, count, (void *)50000);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        }
    } else if (!strcmp(scene, "signals")) {
        signal(SIGALRM, on_tick), setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
        long steps = 0;
        for (; ticks < 40; steps++) step(steps);
        signal(SIGALRM, SIG_IGN);
        printf("[%ld, %ld]\n", steps, ticks);
    } else if (!strcmp(scene, "forks")) {
        count((void *)3), later();
        if (fork() == 0) count((void *)5), execl(argv[0], argv[0], "pointers", NULL);
        wait(NULL), count((void *)2);
    }
}
