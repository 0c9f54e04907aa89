// Makes system calls that an interrupt would cut short, many times and with no retry. Prints the first that was.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#define SIZE (1 << 20)
#define EXPECT(call, wanted) \
    for (double end = now() + 0.08; now() < end;) { \
        long result = (call); \
        if (result != (wanted)) { \
            printf("%s gave %ld, errno %d\n", #call, result, errno); \
            exit(1); \
        } \
    }

static unsigned char buffer[SIZE];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Checks that nothing arrives twice or is left out.
static void *drain(void *fd) {
    unsigned char part[8192];
    for (long length, at = 0; (length = read((long)fd, part, sizeof part)) > 0; at = (at + length) % SIZE)
        if (part[0] != buffer[at] || part[length - 1] != buffer[(at + length - 1) % SIZE]) exit(2);
    return 0;
}

static void *feed(void *fd) {
    while (send((long)fd, buffer, 8192, MSG_NOSIGNAL) > 0) {}
    return 0;
}

int main(void) {
    int zero = open("/dev/zero", O_RDONLY), epoll = epoll_create1(0), piped[2], sent[2], received[2];
    struct epoll_event event;
    struct timespec moment = {0, 20000};
    sigset_t none;
    sigemptyset(&none);
    EXPECT(read(zero, buffer, SIZE), SIZE);
    EXPECT(getrandom(buffer, SIZE, 0), SIZE);
    EXPECT(nanosleep(&moment, 0), 0);
    EXPECT(ppoll(0, 0, &moment, 0), 0);
    EXPECT(epoll_wait(epoll, &event, 1, 1), 0);
    EXPECT(sigtimedwait(&none, 0, &moment) < 0 ? errno : 0, EAGAIN);

    pthread_t thread;
    if (pipe(piped) || socketpair(AF_UNIX, SOCK_STREAM, 0, sent) || socketpair(AF_UNIX, SOCK_STREAM, 0, received)) return 3;
    pthread_create(&thread, 0, drain, (void *)(long)piped[0]);
    pthread_create(&thread, 0, drain, (void *)(long)sent[0]);
    struct iovec parts[] = {{buffer, 300000}, {buffer, 0}, {buffer + 300000, 1}, {buffer + 300001, SIZE - 300001}};
    EXPECT(write(piped[1], buffer, SIZE), SIZE);
    EXPECT(writev(piped[1], parts, 4), SIZE);
    EXPECT(send(sent[1], buffer, SIZE, 0), SIZE);
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
    EXPECT(sendmsg(sent[1], &message, 0), SIZE);
    pthread_create(&thread, 0, feed, (void *)(long)received[0]);
    static char into[SIZE];
    EXPECT(recv(received[1], into, SIZE, MSG_WAITALL), SIZE);
    return 0;
}
