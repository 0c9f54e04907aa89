// Places that keep a block alive, and places that only seem to. Every block of `lose` leaks, and none of `keep`.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#define KEEP __attribute__((noinline))

static pthread_barrier_t all;
static __thread void *volatile local;
static _Alignas(4096) char own_stack[1 << 18];

KEEP static void *lose(size_t size) {
    void *volatile deep[2048];
    return deep[0] = malloc(size);
}

KEEP static void *keep(size_t size) {
    // What an allocator leaves in a block may point to the next.
    void *volatile block = calloc(1, size);
    return block;
}

KEEP static void wipe_stack(void) {
    volatile char frame[1 << 16];
    for (size_t i = 0; i < sizeof frame; i++)
        frame[i] = 0;
}

static void *work(void *argument) {
    pthread_barrier_wait(&all);
    local = lose(10);
    return lose(1000);
}

static void *stay(void *unused) {
    void *volatile mine = keep(50);
    local = keep(60);
    pthread_barrier_wait(&all);
    pause();
    return mine;
}

// Four threads that end, on stacks of every kind, and one that does not.
KEEP static void threads(void) {
    pthread_t threads[5];
    pthread_attr_t plain, unguarded, in_variable;
    pthread_attr_init(&plain), pthread_attr_init(&unguarded), pthread_attr_init(&in_variable);
    pthread_attr_setstacksize(&unguarded, 1 << 18), pthread_attr_setguardsize(&unguarded, 0);
#ifdef __GLIBC__
    pthread_attr_setstack(&in_variable, own_stack, sizeof own_stack);
#endif
    pthread_attr_t *kinds[] = {&plain, &unguarded, &unguarded, &in_variable};
    pthread_barrier_init(&all, 0, 6);
    pthread_create(threads + 4, &unguarded, stay, 0);
    for (int i = 0; i < 4; i++)
        pthread_create(threads + i, kinds[i], work, lose(100));
    pthread_barrier_wait(&all);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], 0);
}

// Each table lies beside what the allocator maps next.
KEEP static void mappings(void) {
    for (size_t size = 32, i = 0; i < 8; i++, size = size < 600000 ? size * 8 : size / 2) {
        void **table = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | (i == 1 ? MAP_SHARED : MAP_PRIVATE), -1, 0);
        table[0] = keep(size);
        table[1] = keep(3000);
        lose(size);
        if (i == 2)
            mprotect(table, 4096, PROT_READ);
    }
}

int main(void) {
#ifdef __GLIBC__
    dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
#endif
    mappings();
    threads();
    wipe_stack();
}
