/* Threads, a fork and signals, each sweeping 4,096 lines. Usage: tasks ROUNDS [scribble|wait] */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static _Alignas(64) volatile long data[4096][8];
static long rounds;
static volatile int ticks;

static void tick(int signal) { ticks++; }

__attribute__((noipa)) void *sweep(void *unused) {
    long sum = 0, count = rounds;
    for (long round = 0; round < count; round++)
        for (int line = 0; line < 4096; line++)
            sum += data[line][0] + line; // sweep
    return (void *)sum;
}

__attribute__((noipa)) void again(void) { sweep(0); }

/* Garbage over the places where the recorder keeps this thread's log. */
static void scribble(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], access[5];
    unsigned long *start, *end, noise = 1;
    while (fgets(line, sizeof line, maps) && sscanf(line, "%p-%p %4s", &start, &end, access) == 3)
        for (long i = 512; access[1] == 'w' && access[3] == 's' && i < end - start; i++)
            start[i] = noise = noise * 6364136223846793005ul + 1;
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    void *sum;
    rounds = atol(argv[1]);
    if (argc > 2 && *argv[2] == 's') scribble();
    if (argc > 2 && *argv[2] == 'w') puts("ready"), fflush(stdout), getchar();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 1000}}, 0);
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, sweep, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], &sum);
    if (!fork()) _exit(sweep(0) != sum);
    int status;
    wait(&status);
    again();
    printf("%ld %d\n", (long)sum, status);
}
