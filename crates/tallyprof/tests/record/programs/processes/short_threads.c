// Memory follows the live threads.
//@[O0] not-built //@[clang] not-built //@[static] not-built
//@ calls brief 10_000
#include "case.h"

KEEP void *brief(void *unused) { return NULL; }

int main(void) {
    long before = resident_kilobytes();
    REPEAT(10000) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, brief, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
    CHECK(resident_kilobytes() - before < 10000);
}
