/* What the cases in C and C++ share. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __cplusplus
#define C_NAME extern "C"
#else
#define C_NAME
#endif

/* A function that is called just as the source says: never inlined, cloned or found to be pure. */
#ifdef __clang__
#define KEEP C_NAME __attribute__((noinline, weak))
#else
#define KEEP C_NAME __attribute__((noipa))
#endif

/* After a call, keeps it from becoming a jump. */
#define BARRIER() __asm__ volatile("" ::: "memory")

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: not %s\n", __LINE__, #condition), _exit(99)))
#define REPEAT(times) for (long pass = 0; pass < (times); pass++)

/* Adds a directive, for a count that only the run can know. The case says `self-counting`. */
static inline void expect(const char *format, ...) {
    FILE *file = fopen("expected", "a");
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fputc('\n', file);
    fclose(file);
}

static inline void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | flags;
    CHECK(sigaction(signal, &action, NULL) == 0);
}

static inline void use_signal_stack(void) {
    stack_t stack = {malloc(1 << 17), 0, 1 << 17};
    CHECK(sigaltstack(&stack, NULL) == 0);
}

/* One SIGALRM. A handler that asks for the next one cannot starve the program, however slow delivery is. */
static inline void alarm_after(long microseconds) {
    struct itimerval timer = {{0, 0}, {0, microseconds}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

static inline void set_blocked(int how, int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    pthread_sigmask(how, &set, NULL);
}

static inline int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static inline long resident_kilobytes(void) {
    long size, resident;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%ld %ld", &size, &resident) == 2);
    fclose(file);
    return resident * 4;
}

/* Computes in the function that holds it, for long enough to be sampled. */
#define BURN() \
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 30;) \
        for (volatile int turn = 0; turn < 500000; turn = turn + 1)
