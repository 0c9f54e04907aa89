// Every function of the malloc family, and each way for a block to be leaked or kept.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SITE __attribute__((noinline))

struct node { struct node *next; char text[16]; };

void *volatile sink, *global, *volatile interior;
__thread void *volatile thread_local;
volatile size_t huge = (size_t)1 << 60;

static void drop(void *block) { sink = block; free(sink); sink = 0; }

SITE void plain(void) { for (int i = 1; i <= 100; i++) drop(malloc(i)); }
SITE void zeroed(void) { for (int i = 0; i < 10; i++) drop(calloc(100, 30)); }
SITE void copied(void) { drop(strdup((char *)global)); }
SITE void failing(void) { drop(malloc(huge)); drop(malloc(1)); }
SITE void *by_tail_call(size_t size) { return malloc(size); }

SITE void growing(void) {
    for (size_t size = 16; size <= 1 << 20; size *= 2) sink = realloc(sink, size);
    drop(sink);
}

SITE void aligned(void) {
    void *block;
    if (posix_memalign(&block, 256, 1000) == 0) drop(block);
    drop(aligned_alloc(64, 128));
    drop(memalign(4096, 10));
}

SITE void kept(void) {
    global = calloc(1, 64);
    strcpy(global, "fourteen bytes");
    ((void **)global)[4] = malloc(7);
    interior = (char *)malloc(100) + 50;
    thread_local = malloc(11);
}

SITE void leaked_ring(void) {
    struct node *first = calloc(1, sizeof *first), *last = first;
    for (int i = 0; i < 9; i++) last = last->next = calloc(1, sizeof *last);
    last->next = first;
    sink = first;
    sink = 0;
}

SITE void leaked_large(void) { sink = malloc(300000); sink = 0; }
// glibc's pointer to the top of the heap leads into its last eight bytes.
SITE void leaked_last(void) { sink = malloc(4008); sink = 0; }
SITE void *leaked_by_thread(void *unused) { plain(); void *volatile block = malloc(555); (void)block; return unused; }

int main(void) {
    pthread_t thread;
    kept(), zeroed(), copied(), failing(), growing(), aligned();
    drop(by_tail_call(77));
    pthread_create(&thread, 0, leaked_by_thread, 0);
    pthread_join(thread, 0);
    puts("done");
    leaked_ring(), leaked_large(), leaked_last();
}
