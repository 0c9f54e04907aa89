// Small programs, chosen by the first argument.
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define SITE __attribute__((noipa))
#define AFTERWARDS __asm__ volatile("" ::: "memory")

void *volatile sink;
SITE void *get(size_t size) { void *block = malloc(size); AFTERWARDS; return block; }
SITE void put(void *block) { free(block); AFTERWARDS; }

// Each block is freed by whichever thread takes it from its slot.
void *slots[8];
SITE void *swapper(void *unused) {
    for (int i = 0; i < 40000; i++) {
        void *taken = __atomic_exchange_n(&slots[i % 8], malloc(2000), __ATOMIC_ACQ_REL);
        free(i % 4 ? taken : realloc(taken, 3000));
    }
    return unused;
}
SITE void threads(void) {
    pthread_t all[4];
    for (int i = 0; i < 4; i++) pthread_create(&all[i], 0, swapper, 0);
    for (int i = 0; i < 4; i++) pthread_join(all[i], 0);
    for (int i = 0; i < 8; i++) free(slots[i]);
}

SITE void in_child(void *inherited) { free(inherited); sink = malloc(50); sink = malloc(60); }
SITE void forking(void) {
    void *block = get(1000);
    if (fork() == 0) in_child(block), exit(0);
    wait(0);
    if (vfork() == 0) sink = get(70), _exit(0);
    put(block), put(sink);
}

SITE void early(void) { for (int i = 0; i < 3; i++) slots[i] = malloc(100000); }
SITE void later(void) { slots[3] = malloc(250000); }
SITE void peak(void) { early(), put(slots[0]), later(), put(slots[1]), put(slots[2]), put(slots[3]), put(get(400000)); }

SITE void left(int depth) { if (depth) left(depth - 1); else put(get(1)); AFTERWARDS; }
SITE void variable(int size) { sink = alloca(size); put(get(2)); }
SITE void realigned(int size) { _Alignas(64) char wide[64]; sink = wide; sink = alloca(size); put(get(3)); }
SITE void handler(int signal) { put(get(4)); AFTERWARDS; }
SITE void on_fibre(void) { char far[9000]; sink = far; put(get(5)); AFTERWARDS; }
SITE void fibre_start(void) { on_fibre(); AFTERWARDS; }
SITE void stacks(void) {
    for (int i = 0; i < 3; i++) left(5), variable(16 + 4096 * i), realigned(16 + 4096 * i), signal(SIGUSR1, handler), raise(SIGUSR1);
    left(1000);
    static ucontext_t here, fibre;
    char *stack = mmap(0, 5 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + (4 << 12), 4096, PROT_NONE);
    getcontext(&fibre);
    fibre.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 4 << 12}, fibre.uc_link = &here;
    makecontext(&fibre, fibre_start, 0);
    swapcontext(&here, &fibre);
}

SITE void tick(int signal) {}
SITE void interrupted(void) {
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, 0);
    for (int i = 0; i < 100000; i++) put(get(8));
}

SITE void waiting(void) {
    sink = get(14);
    puts("ready"), fflush(stdout);
    while (access("go", F_OK)) usleep(1000);
    // More than the ring holds, from stacks that are new.
    for (int i = 0; i < 200000; i++) left(i % 3);
    puts("finished");
}

SITE void in_mapping(void) { *(void **)mmap(0, 1ul << 34, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) = malloc(21); }
SITE void *in_waiting_thread(void *ready) { void *volatile block = malloc(22); pthread_barrier_wait(ready); for (;;) pause(); }
SITE void in_caller_of_exit(void) { void *volatile block = malloc(23); exit(0); }
SITE void roots(void) {
    static pthread_barrier_t ready;
    pthread_t thread;
    pthread_barrier_init(&ready, 0, 2);
    pthread_create(&thread, 0, in_waiting_thread, &ready);
    pthread_barrier_wait(&ready);
    in_mapping(), in_caller_of_exit();
}

SITE void second_free(void *block) { free(block); AFTERWARDS; }
SITE void twice(void) { void *block = get(40); put(block), second_free(block); }
SITE void unknown(void) { second_free((char *)get(40) + 1); }
SITE void refused(void) { void *block = get(12); sink = realloc(block, (size_t)1 << 60); put(block); sink = realloc(get(13), 0); }
SITE void replaced(void) { sink = get(9); execl("/bin/true", "true", NULL); }

SITE void plugins(void) {
    for (int i = 0; i < 4; i++) {
        void *library = dlopen(i % 2 ? "./second.so" : "./first.so", RTLD_NOW);
        ((void (*)(void))dlsym(library, i % 2 ? "second" : "first"))();
        dlclose(library);
    }
}

// Asking the kernel for GS would end the counting.
static unsigned long find_slab(unsigned long least_size) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], access[5];
    unsigned long start, end;
    while (fgets(line, sizeof line, maps) && sscanf(line, "%lx-%lx %4s", &start, &end, access) == 3)
        if (!strcmp(access, "rw-s") && end - start >= least_size) return start;
    abort();
}

// Fills all that the probes keep before their stream with one word after another.
SITE void scribbling(void) {
    unsigned long word = 88172645463325252, counters = 0x202000, slab = find_slab(0x482000);
    for (int round = 0; round < 12; round++) {
        put(get(6)), left(20);
        for (unsigned long at = counters + (round % 2) * 4096; at < counters + 0x280000; at += 8) {
            word ^= word << 13, word ^= word >> 7, word ^= word << 17;
            // Spoiling only the rules leaves their return addresses to match.
            if (round % 4 != 1 || at % 16) *(volatile unsigned long *)(slab + at) = word >> 5 * round;
        }
    }
    puts("survived");
}

int main(int argc, char **argv) {
#define SCENE(name) if (!strcmp(argv[1], #name)) name();
    SCENE(threads) SCENE(forking) SCENE(peak) SCENE(stacks) SCENE(interrupted) SCENE(roots) SCENE(twice) SCENE(unknown)
    SCENE(replaced) SCENE(refused) SCENE(waiting) SCENE(plugins) SCENE(scribbling)
}
