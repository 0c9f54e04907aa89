// Threads that wait with no retry are not woken, while others start, load a library, fork and get ignored signals.
//@ calls wait_in 4
#include "case.h"
#include <poll.h>
#include <sys/epoll.h>

static int wake[2];

KEEP void *wait_in(void *kind) {
    struct pollfd input = {wake[0], POLLIN};
    struct epoll_event event = {EPOLLIN};
    struct timespec pause = {0, 60000000};
    sigset_t none;
    sigemptyset(&none);
    int epoll = epoll_create1(0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, wake[0], &event);
    switch ((long)kind) {
    case 0: CHECK(poll(&input, 1, -1) == 1); break;
    case 1: CHECK(epoll_wait(epoll, &event, 1, -1) == 1); break;
    case 2: CHECK(nanosleep(&pause, NULL) == 0); break;
    case 3: CHECK(sigtimedwait(&none, NULL, &pause) == -1 && errno == EAGAIN); break;
    }
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    CHECK(pipe(wake) == 0);
    REPEAT(4) pthread_create(&threads[pass], NULL, wait_in, (void *)pass);
    BURN();
    // The kernel drops an ignored signal at once, but wakes a traced thread for it.
    signal(SIGUSR1, SIG_IGN);
    REPEAT(4) pthread_kill(threads[pass], pass % 2 ? SIGWINCH : SIGUSR1);
    CHECK(system("true") == 0);
    CHECK(write(wake[1], "x", 1) == 1);
    REPEAT(4) pthread_join(threads[pass], NULL);
}
