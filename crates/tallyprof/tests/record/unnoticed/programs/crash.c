// Dies three calls deep, of a fault or by `abort`, while another thread is in a loop.
#include "case.h"

static volatile int has_started;

KEEP int spin(int n) { return n * 3 + 1; }
KEEP int leaf(int *at) { return (long)at > 8 ? abort(), 0 : *at + 1; }
KEEP int middle(int *at) { return leaf(at) * 2; }
KEEP int outer(int *at) { return middle(at) + 3; }

KEEP void *other_thread(void *unused) {
    for (int n = 0;; n = spin(n)) has_started = 1;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, other_thread, NULL);
    while (!has_started) usleep(1000);
    return outer(argc > 1 ? &argc : NULL) + 1;
}
