// Programs whose order of events is known. Each prints what it measured of itself.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Reading a thread's clock is a system call, so it is done rarely.
#define COMPUTE(seconds)                                                                                               \
    for (double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + (seconds); seconds_on(CLOCK_THREAD_CPUTIME_ID) < end;)     \
        for (int i = 0; i < 100000; i++)                                                                               \
    __asm__ volatile("imul %0, %0; imul %0, %0; imul %0, %0" : "+r"(product))

static __thread long product = 3;

KEEP void load(void) { COMPUTE(0.15); }
KEEP void solve(void) { COMPUTE(0.25); }
KEEP void store(void) { COMPUTE(0.15); }

static void phases(void) {
    double start = seconds_on(CLOCK_MONOTONIC);
    load();
    double loaded = seconds_on(CLOCK_MONOTONIC);
    solve();
    double solved = seconds_on(CLOCK_MONOTONIC);
    store();
    printf("%f %f %f\n", loaded - start, solved - loaded, seconds_on(CLOCK_MONOTONIC) - solved);
}

KEEP void *idles(void *unused) {
    pthread_setname_np(pthread_self(), "idler");
    pause();
    return unused;
}

// The scheduler's own account of the calling thread.
static void read_account(double *running, double *queued) {
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (!file || fscanf(file, "%lf %lf", running, queued) != 2)
        _exit(1);
    fclose(file);
    *running /= 1e9;
    *queued /= 1e9;
}

KEEP void *competes(void *unused) {
    double running, queued;
    pthread_setname_np(pthread_self(), "rival");
    COMPUTE(0.15);
    read_account(&running, &queued);
    printf("%f %f\n", running, queued);
    return unused;
}

KEEP void naps(void) { usleep(30000); }

static void states(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t idler, rival;
    pthread_create(&idler, NULL, idles, NULL);
    pthread_create(&rival, NULL, competes, NULL);
    COMPUTE(0.15);
    pthread_join(rival, NULL);
    double running[2], queued[2];
    read_account(&running[0], &queued[0]);
    double start = seconds_on(CLOCK_MONOTONIC);
    for (int i = 0; i < 5; i++)
        naps();
    read_account(&running[1], &queued[1]);
    printf("%f\n", seconds_on(CLOCK_MONOTONIC) - start - (running[1] - running[0]) - (queued[1] - queued[0]));
}

KEEP void reads(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < 0.2 && read(zeros, buffer, sizeof buffer) > 0) {}
}

int main(int count, char **arguments) {
    const char *scene = count > 1 ? arguments[1] : "";
    if (!strcmp(scene, "phases"))
        phases();
    if (!strcmp(scene, "states"))
        states();
    if (!strcmp(scene, "reads"))
        reads();
    return 0;
}
