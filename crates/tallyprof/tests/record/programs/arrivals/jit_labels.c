// Generated code strings together an interpreter's handlers, by their labels. By traps this would take minutes.
//@ calls interpret 2 //@ calls step 20_000_000
//@ also gcc -O2 -Wl,-z,pack-relative-relocs //@ also gcc -O2 -no-pie -fno-pie //@ also gcc -O2 -DRELATIVE
#include "case.h"
#include <sys/mman.h>

static void *volatile handlers[3];
static volatile long sum;
KEEP void step(void) { sum += 3; }

/* Without code it tells where its handlers are. */
KEEP void interpret(char *code, long steps) {
    if (!code) {
#ifdef RELATIVE
        static const volatile int distances[] = {0, &&odd - &&even, &&stop - &&even};
        REPEAT(3) handlers[pass] = &&even + distances[pass];
#else
        static void *const labels[] = {&&even, &&odd, &&stop};
        void *const *volatile table = labels;
        REPEAT(3) handlers[pass] = table[pass];
#endif
        return;
    }
    goto *code;
even:
    step();
    goto *(code + 16);
odd:
    step();
    steps -= 2;
    goto *(code + (steps ? 0 : 32));
stop:
    sum += 1;
}

int main(void) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    interpret(NULL, 0);
    REPEAT(3) {
        void *handler = handlers[pass];
        /* jmp *0(%rip) */
        memcpy(code + 16 * pass, "\xff\x25\0\0\0\0", 6);
        memcpy(code + 16 * pass + 6, &handler, 8);
    }
    interpret(code, 20000000);
    printf("%ld\n", sum);
}
