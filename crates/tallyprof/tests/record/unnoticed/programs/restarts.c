// A write waits while ignored signals come at uneven times. Some arrive just as the kernel has set it up to start again.
#include "case.h"
#include <fcntl.h>

enum { PIECE = 4096, SIGNALS = 10000 };
static char sent[PIECE], got[PIECE];
static int ends[2];
static pthread_t first;

static void *pester_then_read(void *unused) {
    REPEAT(SIGNALS) {
        pthread_kill(first, SIGURG);
        for (volatile int spins = rand() % 200000; spins > 0; spins--) {}
    }
    REPEAT(2) CHECK(read(ends[0], got, PIECE) == PIECE && !memcmp(got, sent, PIECE));
    return NULL;
}

int main(void) {
    pthread_t thread;
    REPEAT(PIECE) sent[pass] = pass % 251;
    CHECK(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, PIECE) == PIECE);
    first = pthread_self();
    pthread_create(&thread, NULL, pester_then_read, NULL);
    REPEAT(2) CHECK(write(ends[1], sent, PIECE) == PIECE);
    pthread_join(thread, NULL);
}
