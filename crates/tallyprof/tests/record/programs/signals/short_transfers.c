// Transfers that end short for good reason, next to signals that the program ignores.
//@ calls send_all 8
#include "case.h"
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

static char bytes[4 << 20];
static int tries_again;

KEEP void send_all(int to) {
    ssize_t sent = write(to, bytes, sizeof bytes);
    CHECK(0 < sent && sent < (ssize_t)sizeof bytes);
    if (!tries_again) return;
    CHECK(write(to, bytes, sizeof bytes) == -1);
    puts(errno == EFBIG ? "too large" : "closed");
}

static void to_a_reader_that_leaves(int ends[2]) {
    if (fork() == 0) {
        for (int waiting = 0; !waiting; usleep(20000)) ioctl(ends[0], FIONREAD, &waiting);
        kill(getppid(), SIGWINCH);
        close(ends[0]);
        _exit(0);
    }
    close(ends[0]);
    send_all(ends[1]);
    wait(NULL);
}

int main(void) {
    int ends[2];
    // A socket raises SIGPIPE only for a write that sends nothing.
    REPEAT(5) {
        CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
        to_a_reader_that_leaves(ends);
    }
    tries_again = 1;
    signal(SIGPIPE, SIG_IGN), signal(SIGXFSZ, SIG_IGN);
    CHECK(pipe(ends) == 0);
    to_a_reader_that_leaves(ends);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    to_a_reader_that_leaves(ends);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}) == 0);
    send_all(fileno(tmpfile()));
}
