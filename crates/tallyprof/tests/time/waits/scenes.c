// What is not contention, and waits that end in unusual ways. The argument chooses a scene.
#include "turns.h"
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t ready = PTHREAD_COND_INITIALIZER;
sem_t never;
sigjmp_buf way_out;
int started, is_ready;
long total;

void *consume(void *unused) {
    pthread_mutex_lock(&guard);
    count(&started);
    while (!is_ready)
        pthread_cond_wait(&ready, &guard);
    pthread_mutex_unlock(&guard);
    usleep(100000);
    return NULL;
}

// Signals after a while, and keeps the mutex for longer.
void produce(void) {
    pthread_t consumer;
    pthread_create(&consumer, NULL, consume, NULL);
    until(&started, 1);
    usleep(200000);
    pthread_mutex_lock(&guard);
    is_ready = 1;
    pthread_cond_signal(&ready);
    usleep(400000);
    pthread_mutex_unlock(&guard);
    pthread_join(consumer, NULL);
}

void *stuck(void *unused) {
    count(&started);
    pthread_mutex_lock(&guard);
    return NULL;
}

void deadlock(void) {
    pthread_t thread;
    pthread_mutex_lock(&guard);
    pthread_create(&thread, NULL, stuck, NULL);
    until(&started, 1);
    usleep(400000);
}

void leave(int signal) { siglongjmp(way_out, 1); }

void jump_out(void) {
    sem_init(&never, 0, 0);
    signal(SIGALRM, leave);
    double start = now();
    if (!sigsetjmp(way_out, 1))
        ualarm(200000, 0), sem_wait(&never);
    printf("%f\n", now() - start);
    usleep(300000);
}

void *add_up(void *unused) {
    for (int pass = 0; pass < 20000; pass++) {
        pthread_mutex_lock(&guard);
        total++;
        if (pass % 16 == 0)
            usleep(1);
        pthread_mutex_unlock(&guard);
    }
    return NULL;
}

void crowd(void) {
    pthread_t threads[6];
    for (int at = 0; at < 6; at++)
        pthread_create(&threads[at], NULL, add_up, NULL);
    for (int at = 0; at < 6; at++)
        pthread_join(threads[at], NULL);
    printf("%ld\n", total);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "produce"))
        produce();
    if (!strcmp(argv[1], "jump"))
        jump_out();
    if (!strcmp(argv[1], "crowd"))
        crowd();
    if (!strcmp(argv[1], "deadlock")) {
        pid_t child = fork();
        deadlock();
        if (child)
            waitpid(child, NULL, 0);
    }
}
