// Threads, forks and a signal handler all reach each function for the first time at about the same moment.
//@[!large] not-built //@ also gcc -O2 -static large //@ also clang -O2 -no-pie large //@ self-counting
#include "case.h"
#include "many.h"

enum { THREADS = 3, FORK_EVERY = 16 };
static pthread_barrier_t barrier;
static volatile int current, handled[MANY];

static void tick(int signal, siginfo_t *info, void *context) {
    int next = (current + 1) % MANY;
    many[next](1);
    __atomic_add_fetch(handled + next, 1, __ATOMIC_RELAXED);
    alarm_after(1500);
}

static void *work(void *is_forker) {
    for (int index = 0; index < MANY; index++) {
        pthread_barrier_wait(&barrier);
        current = index;
        if (is_forker && index % FORK_EVERY == 0 && !fork()) {
            for (int later = index; later < index + FORK_EVERY; later++) many[later](2);
            _exit(0);
        }
        CHECK(many[index](5) == many[index](-5));
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS);
    handle(SIGALRM, tick, SA_RESTART);
    alarm_after(300);
    for (long index = 0; index < THREADS; index++) pthread_create(threads + index, NULL, work, (void *)(long)!index);
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    set_blocked(SIG_BLOCK, SIGALRM);
    for (int status; wait(&status) > 0;) CHECK(status == 0);
    for (int index = 0; index < MANY; index++) expect("calls %s %d", names[index], 2 * THREADS + 1 + handled[index]);
}
