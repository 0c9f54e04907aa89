// Every call that can time out, each on a thread that ignored signals wake from late in its wait until it returns.
#include "case.h"
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <termios.h>

enum { KINDS = 10, SECONDS = 2 };
static volatile int has_returned[KINDS];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int timed(int socket, int option) {
    CHECK(setsockopt(socket, SOL_SOCKET, option, &(struct timeval){SECONDS}, sizeof(struct timeval)) == 0);
    return socket;
}

static int terminal(void) {
    struct termios settings;
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    CHECK(master >= 0 && unlockpt(master) == 0);
    int slave = open(ptsname(master), O_RDWR | O_NOCTTY);
    CHECK(tcgetattr(slave, &settings) == 0);
    cfmakeraw(&settings);
    settings.c_cc[VMIN] = 0, settings.c_cc[VTIME] = 10 * SECONDS;
    CHECK(tcsetattr(slave, TCSANOW, &settings) == 0);
    return slave;
}

static void wait_for_semaphore(struct timespec *time) {
    int set = semget(IPC_PRIVATE, 1, 0600), result = semtimedop(set, &(struct sembuf){0, -1}, 1, time), error = errno;
    semctl(set, 0, IPC_RMID);
    CHECK(result == -1 && error == EAGAIN);
}

// Containers refuse io_uring.
static void wait_in_ring(struct timespec *time) {
    struct io_uring_getevents_arg argument = {.ts = (long)time};
    int ring = syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){0});
    int flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    if (ring < 0) CHECK(nanosleep(time, NULL) == 0);
    else CHECK(syscall(SYS_io_uring_enter, ring, 0, 1, flags, &argument, sizeof argument) == -1 && errno == ETIME);
}

KEEP void *wait_in(void *kind) {
    struct timespec time = {SECONDS};
    struct io_event event;
    aio_context_t context = 0;
    sigset_t none;
    char bytes[8];
    int ends[2], listener = socket(AF_UNIX, SOCK_STREAM, 0);
    sigemptyset(&none);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(bind(listener, &(struct sockaddr){AF_UNIX}, sizeof(sa_family_t)) == 0 && listen(listener, 1) == 0);
    double start = now();
    switch ((long)kind) {
    case 0: CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 1000 * SECONDS) == 0); break;
    case 1: CHECK(sigtimedwait(&none, NULL, &time) == -1 && errno == EAGAIN); break;
    case 2: wait_for_semaphore(&time); break;
    case 3: CHECK(read(timed(ends[0], SO_RCVTIMEO), bytes, 8) == -1 && errno == EAGAIN); break;
    case 4: CHECK(accept(timed(listener, SO_RCVTIMEO), NULL, NULL) == -1 && errno == EAGAIN); break;
    case 5: CHECK(write(ends[1], "abc", 3) == 3 && recv(timed(ends[0], SO_RCVTIMEO), bytes, 8, MSG_WAITALL) == 3); break;
    case 6: CHECK(read(terminal(), bytes, 8) == 0); break;
    case 7: CHECK(syscall(SYS_io_setup, 1, &context) == 0 && syscall(SYS_io_getevents, context, 1, 1, &event, &time) == 0); break;
    case 8: wait_in_ring(&time); break;
    case 9: CHECK(poll(NULL, 0, 1000 * SECONDS) == 0); break;
    }
    // A timeout that began anew even once would last 1.9 times as long.
    double waited = now() - start;
    if (waited < 0.99 * SECONDS || waited > 1.8 * SECONDS) printf("call %ld took %.2f s\n", (long)kind, waited);
    has_returned[(long)kind] = 1;
    return NULL;
}

int main(void) {
    pthread_t threads[KINDS];
    REPEAT(KINDS) pthread_create(&threads[pass], NULL, wait_in, (void *)pass);
    usleep(900000 * SECONDS);
    for (int waiting = 1; waiting; usleep(30000)) {
        waiting = 0;
        REPEAT(KINDS) if (!has_returned[pass]) waiting = 1, pthread_kill(threads[pass], pass % 2 ? SIGCHLD : SIGWINCH);
    }
    REPEAT(KINDS) pthread_join(threads[pass], NULL);
}
