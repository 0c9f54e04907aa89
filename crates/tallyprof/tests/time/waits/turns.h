// Two threads take turns at a lock: one holds it while the other asks for it, and times that by itself.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 4, HOLD_MICROSECONDS = 150000 };

struct turns {
    const char *name;
    void (*hold)(struct turns *);
    void (*ask)(struct turns *);
    int held, asked, got, asker;
    double seconds;
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void count(int *counter) { __atomic_add_fetch(counter, 1, __ATOMIC_SEQ_CST); }

static void until(int *counter, int least) {
    while (__atomic_load_n(counter, __ATOMIC_SEQ_CST) < least)
        usleep(1000);
}

// On a loaded machine the recorder can keep a thread at its first wait for longer than the lock is held.
static int is_stopped(int thread) {
    char path[64], status[256] = "";
    sprintf(path, "/proc/self/task/%d/stat", thread);
    int file = open(path, O_RDONLY);
    int has_read = read(file, status, sizeof status - 1) > 0;
    close(file);
    return has_read && strstr(status, ") t ");
}

static void keep(struct turns *turns) {
    count(&turns->held);
    until(&turns->asked, turns->held);
    do
        usleep(HOLD_MICROSECONDS);
    while (is_stopped(turns->asker));
}

static void *holding(void *argument) {
    struct turns *turns = (struct turns *)argument;
    for (int round = 1; round <= ROUNDS; round++)
        turns->hold(turns);
    return NULL;
}

static void *asking(void *argument) {
    struct turns *turns = (struct turns *)argument;
    turns->asker = syscall(SYS_gettid);
    for (int round = 1; round <= ROUNDS; round++) {
        until(&turns->held, round);
        count(&turns->asked);
        turns->seconds -= now();
        turns->ask(turns);
        count(&turns->got);
    }
    return NULL;
}

// Defines hold_NAME and ask_NAME on the line of its use. With optimisation, both end in a jump to the unlock, which only
// the counts of a direct call can undo.
#define TURNS(NAME, HOLD, ASK, RELEASE) \
    __attribute__((noinline)) void hold_##NAME(struct turns *turns) { HOLD; keep(turns); RELEASE; } \
    void round_##NAME(struct turns *turns) { hold_##NAME(turns); until(&turns->got, turns->held); } \
    void ask_##NAME(struct turns *turns) { ASK; turns->seconds += now(); RELEASE; }
#define OF(NAME) {#NAME, round_##NAME, ask_##NAME, 0, 0, 0, 0, 0}

// Plays them all at once, and prints each name with its seconds of waiting.
static void play(struct turns *all, int count) {
    pthread_t threads[32][2];
    for (int at = 0; at < count; at++) {
        pthread_create(&threads[at][0], NULL, holding, &all[at]);
        pthread_create(&threads[at][1], NULL, asking, &all[at]);
    }
    for (int at = 0; at < count; at++) {
        pthread_join(threads[at][0], NULL);
        pthread_join(threads[at][1], NULL);
        printf("%s %f\n", all[at].name, all[at].seconds);
    }
}
