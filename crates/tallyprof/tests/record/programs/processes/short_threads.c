// Memory follows the live threads.
//@[O0] not-built //@[clang] not-built //@[static] not-built
//@ calls brief 10_000
#include "case.h"

KEEP void *brief(void *unused) { return NULL; }

int main(void) {
    long before = resident_kilobytes();
    // Twenty at a time, so that a loaded machine does not make each wait its turn alone.
    for (int batch = 0; batch < 500; batch++) {
        pthread_t threads[20];
        REPEAT(20) CHECK(pthread_create(&threads[pass], NULL, brief, NULL) == 0);
        REPEAT(20) CHECK(pthread_join(threads[pass], NULL) == 0);
    }
    CHECK(resident_kilobytes() - before < 10000);
}
