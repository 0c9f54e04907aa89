// Programs whose time is split in a known way. Usage: shares SCENE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline))
// Keeps the call before it from becoming a jump.
#define STAY __asm__ volatile("" ::: "memory")

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) void spin(long rounds) {
    for (unsigned long x = 1; rounds > 0; rounds--) {
        x = x * x + 3;
        __asm__ volatile("" : "+r"(x));
    }
}

// Computes for this much CPU time, or with the wall clock for this long.
static inline __attribute__((always_inline)) void compute(clockid_t clock, double seconds) {
    for (double end = read_clock(clock) + seconds, left; (left = end - read_clock(clock)) > 0;)
        for (double until = read_clock(CLOCK_MONOTONIC) + left; read_clock(CLOCK_MONOTONIC) < until;) spin(50000);
}

FUNCTION void worker(double seconds) { compute(CLOCK_THREAD_CPUTIME_ID, seconds); }
FUNCTION void helper(double seconds) { worker(seconds); STAY; }
FUNCTION void light(void) { helper(0.025); STAY; }
FUNCTION void heavy(void) { helper(0.225); STAY; }

FUNCTION void light_site(void) { compute(CLOCK_THREAD_CPUTIME_ID, 0.04); }
FUNCTION void heavy_site(void) { compute(CLOCK_THREAD_CPUTIME_ID, 0.36); }

FUNCTION void waiter(void) { usleep(500000); STAY; }
FUNCTION void wall_worker(void) { compute(CLOCK_MONOTONIC, 0.5); }

FUNCTION void reader(void) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    for (double end = read_clock(CLOCK_THREAD_CPUTIME_ID) + 0.3; read_clock(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 20; i++)
            if (read(zero, buffer, sizeof buffer) < 0) exit(1);
}

FUNCTION void large_frame(void) {
    volatile char buffer[100000];
    buffer[0] = 1;
    worker(0.4);
    buffer[1] = 1;
}

FUNCTION void recurse(int depth) {
    if (depth > 1) recurse(depth - 1); else worker(0.2);
    STAY;
}

int main(int argc, char **argv) {
#define SCENE(name) if (!strcmp(argv[1], name))
    SCENE("callers") for (int i = 0; i < 2; i++) { light(); heavy(); }
    SCENE("inlined") { light_site(); heavy_site(); }
    SCENE("waits") { waiter(); wall_worker(); }
    SCENE("reads") { reader(); worker(0.1); }
    SCENE("large") large_frame();
    SCENE("deep") recurse(100000);
    return 0;
}
