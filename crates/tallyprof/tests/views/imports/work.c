// Shared callees, both kinds of recursion, a second thread and some page faults. The argument scales the work.
#include <pthread.h>
#include <stdlib.h>
#define KEEP __attribute__((noipa))

static int scale;
static volatile long sink;

KEEP void spin(int rounds) { for (int i = 0; i < rounds * scale; i++) sink += i; }
KEEP void light(void) { spin(10); sink++; }
KEEP void heavy(void) { spin(60); for (int i = 0; i < 20 * scale; i++) sink ^= i; }
KEEP void deep(int n) { if (n) deep(n - 1); else spin(20); sink++; }
KEEP void odd(int n);
KEEP void even(int n) { spin(1); if (n) odd(n - 1); sink++; }
KEEP void odd(int n) { spin(2); if (n) even(n - 1); sink++; }
KEEP void *touch(int pages) {
    volatile char *bytes = malloc(4096L * pages);
    for (int i = 0; i < pages; i++) bytes[4096L * i] = 1;
    return (void *)bytes;
}
KEEP void *worker(void *unused) { light(); light(); return unused; }

int main(int argc, char **argv) {
    pthread_t thread;
    scale = argc > 1 ? strtol(argv[1], 0, 10) : 1;
    pthread_create(&thread, 0, worker, 0);
    pthread_join(thread, 0);
    for (int i = 0; i < 5; i++) light();
    heavy();
    deep(5);
    even(7);
    free(touch(100));
    return !touch(200);
}
