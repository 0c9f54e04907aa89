/* Kills its children while they start a program or a thread. With `spawn`, it first waits for their `exec`. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) static int reaped(int status) { return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL; }

static void *idle(void *argument) { return argument; }

static void start_threads(void) {
    for (pthread_t thread;; pthread_join(thread, NULL)) pthread_create(&thread, NULL, idle, NULL);
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "child")) start_threads();
    int killed = 0;
    for (int round = 0; round < 100; round++) {
        pid_t child = argc > 1 ? vfork() : fork();
        if (!child && (argc > 1 || round % 2)) execl(argv[0], argv[0], "child", NULL);
        if (!child) start_threads();
        usleep(round * 50);
        int status;
        kill(child, SIGKILL);
        waitpid(child, &status, 0);
        killed += reaped(status);
    }
    printf("%d\n", killed);
}
