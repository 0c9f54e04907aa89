// Each scene spends a known amount of time on a known stack. Usage: scenes SCENE SECONDS [ARGUMENTS]
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline))
// Keeps the call before it from becoming a jump.
#define STAY __asm__ volatile("" ::: "memory")
// Asks for the CPU time as rarely as it can, since that is a system call, and one at which the scheduler likes to switch.
#define FOR_SECONDS(seconds) \
    for (double end = read_clock(CLOCK_THREAD_CPUTIME_ID) + (seconds), left; \
         (left = end - read_clock(CLOCK_THREAD_CPUTIME_ID)) > 0;) \
        for (double until = read_clock(CLOCK_MONOTONIC) + left; read_clock(CLOCK_MONOTONIC) < until;)

double seconds;

double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

FUNCTION void spin(long rounds) {
    for (unsigned long x = 1; rounds > 0; rounds--) {
        x = x * x + 3;
        __asm__ volatile("" : "+r"(x));
    }
}

FUNCTION void work(double length) { FOR_SECONDS(length) spin(100000); }

FUNCTION void light(void) { work(seconds / 10); STAY; }
FUNCTION void heavy(void) { work(seconds * 9 / 10); STAY; }
FUNCTION void callers(void) { light(); heavy(); STAY; }

FUNCTION void handler(int signal) { work(seconds); STAY; }
FUNCTION void raises(void) {
    struct sigaction action = {.sa_handler = handler};
    sigaction(SIGUSR1, &action, 0);
    raise(SIGUSR1);
    STAY;
}

FUNCTION int compare(const void *a, const void *b) { spin(2000); return *(int *)a - *(int *)b; }
FUNCTION void sorts(void) {
    int numbers[64] = {3, 1, 2};
    FOR_SECONDS(seconds) qsort(numbers, 64, sizeof *numbers, compare);
}

FUNCTION void reads_clock(void) {
    struct timespec now;
    FOR_SECONDS(seconds) for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

FUNCTION void with_hole(void) {
    volatile char unused[20000];
    unused[0] = 1;
    work(seconds);
    unused[1] = 1;
}

FUNCTION void *in_thread(void *unused) { work(seconds); STAY; return 0; }
FUNCTION void *in_short_thread(void *unused) { work(seconds / 400); STAY; return 0; }
FUNCTION void joins(void *(*start)(void *)) {
    pthread_t thread;
    pthread_create(&thread, 0, start, 0);
    pthread_join(thread, 0);
}

FUNCTION void large_frame(void) {
    volatile char buffer[100000];
    buffer[0] = 1;
    work(seconds);
    buffer[1] = 1;
}

FUNCTION void recurses(int depth) { if (depth) recurses(depth - 1); else work(seconds); STAY; }

FUNCTION void reads(void) {
    static char buffer[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    FOR_SECONDS(seconds) for (int i = 0; i < 4; i++) if (read(zero, buffer, sizeof buffer) < 0) exit(1);
}

FUNCTION void touches(char *pages, long size) { for (long i = 0; i < size; i += 4096) ((volatile char *)pages)[i] = 1; }
FUNCTION void faults(void) {
    long size = 1 << 20;
    FOR_SECONDS(seconds) {
        char *pages = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        touches(pages, size);
        munmap(pages, size);
    }
}

FUNCTION void sleeps(void) { usleep(seconds * 1e6); STAY; }
FUNCTION void polls(int size) {
    memset(alloca(size), 0, size);
    poll(0, 0, seconds * 1e3);
    STAY;
}

FUNCTION void naps(void) { FOR_SECONDS(seconds) { work(0.0007); usleep(500); } }

FUNCTION void *loads(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    void (*function)(void (*)(double), double) = dlsym(library, name);
    function(work, seconds);
    dlclose(library);
    return function;
}

int main(int argc, char **argv) {
    seconds = atof(argv[2]);
#define SCENE(name) if (!strcmp(argv[1], name))
    SCENE("callers") callers();
    SCENE("stacks") { raises(); sorts(); reads_clock(); with_hole(); joins(in_thread); }
    SCENE("large") large_frame();
    SCENE("deep") recurses(100000);
    SCENE("kernel") { reads(); work(seconds); }
    SCENE("faults") faults();
    SCENE("waits") { sleeps(); polls(argc * 100); work(seconds); }
    SCENE("naps") naps();
    SCENE("threads") for (int i = 0; i < 400; i++) joins(in_short_thread);
    SCENE("libraries") return loads(argv[3], "first") != loads(argv[4], "other");
    SCENE("children") {
        if (fork() == 0) { light(); execl(argv[0], argv[0], "callers", argv[2], (char *)0); }
        wait(0);
    }
    STAY;
    return 0;
}
