// Cancellation unwinds from a signal frame, and pthread_exit from a call. Both run the destructors.
//@ calls released 6 //@ calls unreached 0 //@ calls block 1 //@ calls spin 1 //@ calls leave 1 //@ calls guarded 3
//@ run
//@[gcc O2 !static] run //@[gcc O2 !static] record --instrument all
#include "case.h"

static volatile int ready;
static int destructors;
KEEP void released() { destructors++; }
KEEP void unreached() {}
struct Guard { ~Guard() { released(); } };

KEEP void block() {
    ready = 1;
    pause();
}

KEEP void spin() {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (;;) ready = 1;
}

KEEP void leave() {
    ready = 1;
    pthread_exit(NULL);
}

KEEP void *guarded(void *action) {
    Guard first, second;
    ((void (*)())action)();
    unreached();
    return NULL;
}

int main() {
    void (*actions[])() = {block, spin, leave};
    for (auto action : actions) {
        pthread_t thread;
        void *result;
        ready = 0;
        pthread_create(&thread, NULL, guarded, (void *)action);
        do usleep(3000); while (!ready);
        if (action != leave) pthread_cancel(thread);
        pthread_join(thread, &result);
        printf("%d %d\n", result == PTHREAD_CANCELED, destructors);
    }
}
