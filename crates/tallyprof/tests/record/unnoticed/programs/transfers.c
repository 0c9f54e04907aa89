// Every call that does a part of its work when woken, made once, while ignored signals keep coming.
#include "case.h"
#include <fcntl.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { SIZE = 8 << 20, SMALL = 1 << 20, PIECES = 8 };
static char sent[SIZE], got[SIZE];
static int ends[2];
static pthread_t first;
static volatile int is_done;

static void *pester(void *unused) {
    for (; !is_done; usleep(500)) pthread_kill(first, SIGURG);
    return NULL;
}

static void *take_slowly(void *unused) {
    for (long done = 0, length; done < SMALL; done += length, usleep(1000))
        CHECK((length = read(ends[0], got + done, SMALL / PIECES)) > 0);
    CHECK(!memcmp(got, sent, SMALL));
    return NULL;
}

static void *give_slowly(void *unused) {
    REPEAT(PIECES) {
        usleep(2000);
        CHECK(write(ends[1], sent + 100 * pass, 100) == 100);
    }
    return NULL;
}

// `type` is that of a pair of sockets, or 0 for a pipe.
#define WITH(partner, type, call) do { \
    pthread_t thread; \
    memset(got, 0, SMALL); \
    CHECK((type ? socketpair(AF_UNIX, type, 0, ends) : pipe(ends)) == 0); \
    pthread_create(&thread, NULL, partner, NULL); \
    CHECK(call); \
    pthread_join(thread, NULL); \
} while (0)

KEEP void send_all(int file) {
    struct iovec halves[] = {{sent, SMALL / 2}, {sent + SMALL / 2, SMALL / 2}};
    struct msghdr whole = {.msg_iov = halves, .msg_iovlen = 2};
    struct mmsghdr each[] = {{{.msg_iov = halves, .msg_iovlen = 1}}, {{.msg_iov = halves + 1, .msg_iovlen = 1}}};
    WITH(take_slowly, 0, write(ends[1], sent, SMALL) == SMALL);
    WITH(take_slowly, 0, writev(ends[1], halves, 2) == SMALL);
    WITH(take_slowly, 0, pwritev2(ends[1], halves, 2, -1, 0) == SMALL);
    WITH(take_slowly, SOCK_STREAM, send(ends[1], sent, SMALL, 0) == SMALL);
    WITH(take_slowly, SOCK_STREAM, sendmsg(ends[1], &whole, 0) == SMALL);
    WITH(take_slowly, SOCK_STREAM, sendmmsg(ends[1], each, 2, 0) == 2 && each[0].msg_len + each[1].msg_len == SMALL);
    WITH(take_slowly, SOCK_STREAM, sendfile(ends[1], file, &(off_t){0}, SMALL) == SMALL);
}

KEEP void receive_all(void) {
    struct iovec pieces[PIECES];
    struct mmsghdr each[PIECES];
    struct msghdr whole = {.msg_iov = pieces, .msg_iovlen = PIECES};
    int all = 100 * PIECES;
    REPEAT(PIECES) {
        pieces[pass] = (struct iovec){got + 100 * pass, 100};
        each[pass] = (struct mmsghdr){{.msg_iov = pieces + pass, .msg_iovlen = 1}};
    }
    WITH(give_slowly, SOCK_STREAM, recv(ends[0], got, all, MSG_WAITALL) == all && !memcmp(got, sent, all));
    WITH(give_slowly, SOCK_STREAM, recvmsg(ends[0], &whole, MSG_WAITALL) == all && !memcmp(got, sent, all));
    WITH(give_slowly, SOCK_DGRAM, recvmmsg(ends[0], each, PIECES, 0, NULL) == PIECES && !memcmp(got, sent, all));
    WITH(give_slowly, SOCK_STREAM, !setsockopt(ends[0], SOL_SOCKET, SO_RCVLOWAT, &all, 4) && read(ends[0], got, SMALL) == all);
}

KEEP void copy_all(int file) {
    int copy = fileno(tmpfile());
    CHECK(sendfile(copy, file, &(off_t){0}, SIZE + 1) == SIZE);
    CHECK(copy_file_range(file, &(off_t){0}, copy, NULL, SIZE, 0) == SIZE);
    REPEAT(2) CHECK(pread(copy, got, SIZE, pass * SIZE) == SIZE && !memcmp(got, sent, SIZE));
    CHECK(read(open("/dev/zero", O_RDONLY), got, SIZE) == SIZE && getrandom(got, SIZE / 4, 0) == SIZE / 4);
    // These end short by themselves, and must not wait for more.
    CHECK(pipe(ends) == 0);
    long taken = sendfile(ends[1], file, &(off_t){0}, SIZE);
    CHECK(0 < taken && taken < SIZE && splice(ends[0], NULL, copy, NULL, SIZE, 0) == taken);
    CHECK(splice(file, &(off_t){0}, ends[1], NULL, SIZE, 0) == taken && read(ends[0], got, SIZE) == taken);
}

int main(void) {
    pthread_t thread;
    int file = fileno(tmpfile());
    REPEAT(SIZE / 251) sent[251 * pass] = pass;
    CHECK(write(file, sent, SIZE) == SIZE);
    first = pthread_self();
    pthread_create(&thread, NULL, pester, NULL);
    send_all(file);
    receive_all();
    copy_all(file);
    is_done = 1;
    pthread_join(thread, NULL);
}
