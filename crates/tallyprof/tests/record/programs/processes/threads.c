// Eight threads lose no count, and a thread that still runs at exit keeps its own.
//@ calls f 8_000_000 //@ arc worker f 8_000_000 //@ calls worker 8 //@ calls g 1000 //@ calls lingers 1
#include "case.h"

static volatile int lingering;
KEEP void f(void) {}
KEEP void g(void) {}

KEEP void *worker(void *unused) {
    REPEAT(1000000)
        f(); //@[O0] line 8_000_000
    return NULL;
}

KEEP void *lingers(void *unused) {
    REPEAT(1000) g();
    for (;;) lingering = 1;
}

int main(void) {
    pthread_t threads[9];
    REPEAT(9) pthread_create(&threads[pass], NULL, pass < 8 ? worker : lingers, NULL);
    REPEAT(8) pthread_join(threads[pass], NULL);
    while (!lingering) usleep(100);
}
